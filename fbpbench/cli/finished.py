"""The commands that take finished runs: compare, report, verify, predict and others."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import fbpbench
from fbpbench.api import UserError
from fbpbench.cli import shared
from fbpbench.storage.csvtext import csv_text
from fbpbench.storage.files import content_digest, write_bytes

_images = click.argument(
    "images",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="IMAGE_OR_FOLDER...",
)
_fold = click.option("--fold", type=int, metavar="K", help="Only this fold's models.")
_seed = click.option("--seed", type=int, metavar="S", help="Only this seed's models.")
_as_is = click.option("--as-is", is_flag=True, help="Score every image, and turn or crop none.")
_new_folder = click.option("--out", metavar="DIR", required=True, help="A new or empty folder.")


@click.command()
@click.argument("run_a", type=shared.PATH)
@click.argument("run_b", type=shared.PATH)
@click.option("--metric", metavar="NAME", help="[default: pcc or accuracy]")
@shared.data_dir_option
@shared.json_option
def compare(
    run_a: Path, run_b: Path, metric: str | None, data_dir: str | None, as_json: bool
) -> None:
    """Test the difference between two runs."""
    comparison = fbpbench.compare(run_a, run_b, metric, data_dir)
    click.echo(json.dumps(comparison.record(), indent=1) if as_json else str(comparison))


@click.command()
@shared.run_argument
@shared.data_dir_option
def report(run: Path, data_dir: str | None) -> None:
    """Write report.html, with charts and subgroups, in a run's folder."""
    click.echo(fbpbench.report(run, data_dir))


@click.command()
@shared.run_argument
@click.option("--by", metavar="ATTRIBUTE", multiple=True, help="Cross only these; repeatable.")
@shared.data_dir_option
@shared.split_file_option
@click.option(
    "--format", "form", type=click.Choice(["text", "markdown", "latex", "csv"]), default="text"
)
@shared.json_option
def subgroups(form: str, as_json: bool, **options: Any) -> None:
    """Give the error in each subgroup, alone and crossed, and test the largest gap."""
    found = fbpbench.subgroups(**options)
    click.echo(json.dumps(found.record(), indent=1) if as_json else found.text(form).rstrip())


@click.command()
@shared.run_argument
@shared.data_dir_option
@shared.split_file_option
@click.option("--rerun", is_flag=True, help="Also run its command, and say how far it moves.")
def verify(run: Path, data_dir: str | None, split_file: str | None, rerun: bool) -> None:
    """Score a run's predictions against your own copy of the dataset."""
    click.echo(str(fbpbench.verify(run, data_dir, split_file)))
    if rerun:
        moved = fbpbench.rerun(run, data_dir, split_file)
        click.echo(f"\n{moved}")
        if not moved.reproduced:
            raise SystemExit(1)


@click.command()
@shared.runs_argument
@shared.data_dir_option
@shared.split_file_option
def upgrade(runs: Sequence[Path], data_dir: str | None, split_file: str | None) -> None:
    """Add what a verdict on one split needs to results of version 0.1.0."""
    for run in runs:
        ready = fbpbench.upgrade(run, data_dir, split_file).record.get("blocks")
        outcome = "has its blocks" if ready else "needs no blocks, or is too small for them"
        click.echo(f"{run} {outcome}.")


@click.command()
@shared.run_argument
@_images
@_fold
@_seed
@click.option("--out", type=shared.PATH, metavar="CSV", help="[default: standard output]")
@_as_is
@shared.device_option
def predict(
    run: Path,
    images: Sequence[Path],
    fold: int | None,
    seed: int | None,
    out: Path | None,
    as_is: bool,
    device: str,
) -> None:
    """Score new images with a run's final model or the mean of its others, as CSV."""
    from fbpbench.analysis.apply.predict import useful_decimals

    if out:
        _require_replaceable(out)
    result = fbpbench.load(run)
    table = fbpbench.predict(result, images, fold, seed, device, as_is)
    table = table.round(useful_decimals(result)).astype(object).where(table.notna(), "")
    text = csv_text([table.columns, *table.itertuples(index=False)])
    content = text.encode(errors="backslashreplace")  # a file's name need not be UTF-8
    if out:
        _require_replaceable(out)
        write_bytes(out, content)
        write_bytes(_receipt(out), b"")
    else:
        click.echo(content, nl=False)


def _require_replaceable(out: Path) -> None:
    if out.exists() and not (out.is_file() and (not out.stat().st_size or _receipt(out).exists())):
        raise UserError(
            f"{out} exists, and is not as `predict` left it. Delete it, or give another --out."
        )


def _receipt(file: Path) -> Path:
    """A file in the cache which says that `predict` wrote just this content. A header cannot say
    so, since a user's own file or an edited one may have the same."""
    from fbpbench.storage.cache import Cache

    return Cache.default().path("runs", "predict") / content_digest(file)


@click.command()
@shared.run_argument
@shared.dataset_option
@shared.data_dir_option
@shared.set_option
@shared.device_option
@shared.out_option
@shared.json_option
def evaluate(as_json: bool, **options: Any) -> None:
    """Test a run's fitted models on another dataset, and save the result."""
    evaluation = fbpbench.evaluate(**options)
    click.echo(json.dumps(evaluation.record(), indent=1) if as_json else str(evaluation))
    shared.show_place(evaluation.saved)


@click.command()
@shared.run_argument
@_new_folder
@_fold
@_seed
@click.option(
    "--with-features", is_flag=True, help="Allow a head that holds features of private images."
)
def export(**options: Any) -> None:
    """Write a run's model as an ONNX file, with a model card."""
    click.echo(fbpbench.export(**options))


@click.command()
@shared.run_argument
@_images
@_new_folder
@_fold
@_seed
@_as_is
@shared.device_option
def explain(**options: Any) -> None:
    """Draw a saliency map over each photo, and test the maps."""
    explanation = fbpbench.explain(**options)
    click.echo(f"Saved in {explanation.folder}.\n", err=True)
    click.echo(str(explanation))
