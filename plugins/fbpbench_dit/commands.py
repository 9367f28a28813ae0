"""`fbpbench dit`."""

from collections.abc import Sequence
from pathlib import Path

import click

from fbpbench.api import Faces, OpenWorkshop, Preset, Trainer, UserError

_EXISTING = click.Path(exists=True, path_type=Path)
_device = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
_precision = click.option(
    "--precision", type=click.Choice(["auto", "fp32", "bf16", "fp16"]), default="auto"
)


@click.group(context_settings={"show_default": True})
def dit() -> None:
    """Pre-train Diff-FBP's Diffusion Transformer, and see what it learnt."""


@dit.command()
@click.option(
    "--corpus", type=_EXISTING, help="A folder or zip of faces, beside any backbone.datasets."
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--preset", type=click.Choice(["demo", "small", "paper"]), default="small")
@click.option("--set", "settings", metavar="backbone.OPTION=VALUE", multiple=True)
@click.option(
    "--exclude",
    type=_EXISTING,
    multiple=True,
    help="A folder or zip of images to leave out: each dataset that you will test on.",
)
@click.option(
    "--faces",
    type=click.Choice(["whole", "aligned", "both"]),
    help="How the corpus is framed. [default: aligned; whole under the preset demo]",
)
@click.option("--sheets", type=click.IntRange(0), default=10, help="Sample sheets along the way.")
@_device
@_precision
@click.pass_obj
def pretrain(
    open_workshop: OpenWorkshop,
    corpus: Path | None,
    out: Path,
    preset: Preset,
    settings: Sequence[str],
    exclude: Sequence[Path],
    faces: Faces | None,
    sheets: int,
    device: str,
    precision: str,
) -> None:
    """Train on a corpus. The same command resumes; `accelerate launch` spreads it over GPUs."""
    from fbpbench_dit.backbone import Dit
    from fbpbench_dit.pretraining import Denoising
    from fbpbench_dit.samples import draw_sheet

    workshop = open_workshop(
        device, precision, exclude, faces or ("whole" if preset == "demo" else "aligned")
    )
    settings = [*settings, f"backbone.corpus={corpus.absolute() if corpus else 'train'}"]
    options = workshop.options(Dit, "backbone", preset, settings)
    if not (corpus or options.datasets):
        raise UserError("Give --corpus, or name datasets with --set backbone.datasets=NAME,NAME.")
    due = {options.steps * n // sheets for n in range(1, sheets + 1)}

    def watch(trainer: Trainer, done: int) -> None:
        if done in due and isinstance(trainer, Denoising):
            sheet = out / "samples" / f"step{done:07}.png"
            draw_sheet(trainer.average, trainer.levels, workshop, sheet, 16, 25, 0)

    if workshop.train_into(options.job(options.faces((), workshop)), out, watch):
        click.echo(f"Use it with: fbpbench run --backbone dit --set backbone.checkpoint={out}")


@dit.command()
@click.argument("checkpoint", type=_EXISTING)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="samples.png")
@click.option("--count", type=click.IntRange(1), default=36)
@click.option("--steps", type=click.IntRange(1, 1000), default=50, help="Denoising steps.")
@click.option("--seed", type=click.IntRange(0), default=0)
@_device
@_precision
@click.pass_obj
def sample(
    open_workshop: OpenWorkshop,
    checkpoint: Path,
    out: Path,
    count: int,
    steps: int,
    seed: int,
    device: str,
    precision: str,
) -> None:
    """Draw a sheet of faces from a model that `dit pretrain` finished."""
    from fbpbench_dit.backbone import Dit
    from fbpbench_dit.diffusion import TIMESTEPS, alpha_bars
    from fbpbench_dit.features import Features
    from fbpbench_dit.samples import draw_sheet

    workshop = open_workshop(device, precision)
    settings = [f"backbone.checkpoint={checkpoint.absolute()}"]
    options = workshop.options(Dit, "backbone", "small", settings)
    module = options.build().module.to(workshop.device)
    assert isinstance(module, Features)
    module.load_state_dict(workshop.load(checkpoint))
    if options.timesteps < TIMESTEPS or options.window:
        workshop.note(
            "This model learnt from windows, or never saw pure noise, so its samples will lack "
            "large shapes. To draw faces, train with backbone.window=none and "
            f"backbone.timesteps={TIMESTEPS}."
        )
    levels = alpha_bars(options.noise)[: options.timesteps]
    draw_sheet(module.dit, levels, workshop, out, count, steps, seed)
    click.echo(out)
