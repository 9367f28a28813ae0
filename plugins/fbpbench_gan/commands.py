"""`fbpbench gan`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fbpbench.api import Faces, OpenWorkshop, Preset, Sample, UserError, Workshop, saved_faces

if TYPE_CHECKING:
    from fbpbench_gan.networks import Generator
    from fbpbench_gan.options import GanOptions

_EXISTING, _SHEET = (
    click.Path(exists=True, path_type=Path),
    click.Path(dir_okay=False, path_type=Path),
)
_PRESETS = click.Choice(["demo", "small", "paper"])
_FACES = click.Choice(["whole", "aligned"])
_checkpoint = click.argument("checkpoint", type=_EXISTING)
_settings = click.option("--set", "settings", metavar="KIND.OPTION=VALUE", multiple=True)
_device = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
_precision = click.option(
    "--precision", type=click.Choice(["auto", "fp32", "bf16"]), default="auto"
)


@click.group(context_settings={"show_default": True})
def gan() -> None:
    """Train FBP-GAN's StyleGAN2-ADA, and see what it draws."""


@gan.command()
@click.option("--dataset", metavar="NAME", required=True)
@click.option("--data-dir", metavar="PATH", help="Its folder or zip; else under FBPBENCH_DATA.")
@click.option("--protocol", type=click.Choice(["8:2", "official", "5fold"]), help="[default: 8:2]")
@click.option("--split-file", metavar="CSV", help="Your own split, as for `run`.")
@click.option("--fold", type=int, default=1, help="The fold whose training part is learnt.")
@click.option(
    "--faces", type=_FACES, default="aligned", help="As for `run`. The demo's drawings stay whole."
)
@click.option(
    "--augmenter",
    type=click.Choice(["omega", "gan"]),
    default="omega",
    help="Whose groups to draw. They differ only on data without five classes.",
)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--preset", type=_PRESETS, help="[default: demo on the demo dataset, else small]")
@_settings
@click.option(
    "--snapshot",
    type=click.FloatRange(0, min_open=True),
    default=50,
    help="Thousands of images between snapshots.",
)
@click.option("--kid", default="resnet18.a1_in1k", help="The timm model for KID, or none.")
@_device
@_precision
@click.pass_obj
def train(
    open_workshop: OpenWorkshop,
    /,
    fold: int,
    augmenter: str,
    out: Path,
    preset: Preset | None,
    settings: Sequence[str],
    snapshot: float,
    kid: str,
    device: str,
    precision: str,
    **data: Any,
) -> None:
    """Train on a split's training part. The same command resumes; `accelerate launch` spreads it
    over GPUs. With augmenter.auxiliary, each snapshot also reconstructs 100 of its faces."""
    from fbpbench_gan.augmenters import Gan, Omega
    from fbpbench_gan.groups import matching
    from fbpbench_gan.options import GanOptions
    from fbpbench_gan.snapshots import Snapshots

    workshop = open_workshop(device, precision)
    preset = preset or ("demo" if data["dataset"] == "demo" else "small")
    of_dataset = [text for text in settings if text.startswith("dataset.")]
    own = [text for text in settings if text not in of_dataset]
    options = workshop.options(GanOptions, "augmenter", preset, own)
    if options.checkpoint:
        raise UserError("Training cannot start from a checkpoint. To resume, give the same --out.")
    if not data["split_file"]:
        data["protocol"] = data["protocol"] or "8:2"
    part = workshop.training_part(fold, preset=preset, set=of_dataset, **data)
    groups, pools = (Omega if augmenter == "omega" else Gan).groups(part), []
    if options.auxiliary:
        pools = matching(workshop.auxiliary(options.auxiliary, options.auxiliary_dir), groups, part)
    job, kid_model = options.job(groups), None if kid.lower() == "none" else kid
    snapshots = Snapshots(options, job, pools, out, snapshot, kid_model, workshop)
    if workshop.train_into(job, out, snapshots):
        click.echo("\n".join(snapshots.lines()))
        click.echo(f"Use it in a run on the same split with: --set augmenter.checkpoint={out}")


@gan.command()
@_checkpoint
@click.option("--out", type=_SHEET, default="samples.png")
@click.option("--count", type=click.IntRange(1), default=10, help="Faces for each group.")
@click.option("--truncation", type=click.FloatRange(0, 1), default=1, help="Less is more typical.")
@click.option("--seed", type=click.IntRange(0), default=0)
@_device
@click.pass_obj
def sample(
    open_workshop: OpenWorkshop,
    checkpoint: Path,
    out: Path,
    count: int,
    truncation: float,
    seed: int,
    device: str,
) -> None:
    """Draw a sheet of faces from a model or a snapshot: a row for each group, lowest first."""
    from fbpbench_gan.samples import sample_rows

    workshop = open_workshop(device, "fp32")
    _, generator = _load(workshop, checkpoint, "small", ())
    workshop.save_sheet(sample_rows(generator, count, seed, truncation), out, count)
    click.echo(out)


@gan.command()
@_checkpoint
@click.argument("images", type=_EXISTING, nargs=-1, required=True)
@click.option("--out", type=_SHEET, default="reconstructions.png")
@click.option(
    "--count", type=click.IntRange(1), default=16, help="The most images to take from a folder."
)
@click.option(
    "--group",
    type=click.IntRange(0),
    help="The group to start from, counted from 0, unless guided. [default: the middle one]",
)
@click.option("--faces", type=_FACES, help="How to frame the images. [default: as in training]")
@click.option("--preset", type=_PRESETS, default="small", help="The projector's preset.")
@_settings
@_device
@_precision
@click.pass_obj
def project(
    open_workshop: OpenWorkshop,
    checkpoint: Path,
    images: Sequence[Path],
    out: Path,
    count: int,
    group: int | None,
    faces: Faces | None,
    preset: Preset,
    settings: Sequence[str],
    device: str,
    precision: str,
) -> None:
    """Reconstruct images, or some of a folder's or zip's, and draw each beside its target."""
    import torch

    from fbpbench_gan.snapshots import in_words

    workshop = open_workshop(device, precision)
    options, generator = _load(workshop, checkpoint, preset, settings)
    groups = generator.shape.n_classes
    if (group := groups // 2 if group is None else group) >= groups:
        raise UserError(f"--group must be under {groups}, the number of this model's groups.")
    files = [
        file
        for path in images
        for file in (
            workshop.corpus(path)[:count]
            if path.is_dir() or path.suffix.lower() == ".zip"
            else [path]
        )
    ]
    framed = workshop.framed(files, faces or saved_faces(checkpoint))
    copies = [workshop.save_image(workshop.image(file)) for file in framed]
    picks = [(group, Sample(copy.name, copy), 0) for copy in copies]
    reconstruct = options.reconstructor(generator, workshop)
    drawn = reconstruct(picks)
    sheet = []
    for file, copy, found in zip(files, copies, drawn, strict=True):
        sheet += [reconstruct.target(copy), workshop.image(found.image)]
        click.echo("{}: distance {distance:.3f} after {steps} steps".format(file, **found.notes))
    if len(picks) > 1:
        click.echo("\n".join(in_words(reconstruct.compared(picks, drawn).record())))
    workshop.save_sheet(torch.stack(sheet), out, 8)
    click.echo(out)


def _load(
    workshop: Workshop, checkpoint: Path, preset: Preset, settings: Sequence[str]
) -> tuple["GanOptions", "Generator"]:
    from fbpbench_gan.options import GanOptions

    settings = [*settings, f"augmenter.checkpoint={checkpoint.absolute()}"]
    options = workshop.options(GanOptions, "augmenter", preset, settings)
    return options, options.generator(workshop.load(checkpoint), workshop)
