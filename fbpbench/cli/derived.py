"""The commands that make a result from predictions: import, ensemble and tune."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import fbpbench
from fbpbench.cli import shared


@click.command("import")
@click.argument("predictions", type=click.Path(exists=True, dir_okay=False), metavar="CSV")
@shared.dataset_option
@click.option("--name", metavar="LABEL", required=True, help="What tables call the method.")
@click.option("--column", metavar="HEADER", help="The column of predictions, if it is not found.")
@shared.data_dir_option
@shared.task_option
@shared.protocol_option
@shared.split_file_option
@shared.set_option
@shared.out_option
@shared.json_option
def import_predictions(as_json: bool, **options: Any) -> None:
    """Score your own code's predictions, and save them as a result.

    CSV has the columns image and prediction, and optionally fold and seed. `fbpbench data splits`
    writes the split to train on.
    """
    shared.show(fbpbench.import_predictions(**options), as_json)


@click.command()
@shared.runs_argument
@shared.data_dir_option
@shared.split_file_option
@shared.name_option
@shared.out_option
@shared.json_option
def ensemble(runs: Sequence[Path], as_json: bool, **options: Any) -> None:
    """Save the mean of some runs on one split as a result."""
    shared.show(fbpbench.ensemble(runs, **options), as_json)


@click.command()
@click.argument("grid", type=shared.PATH, metavar="GRID.toml")
@shared.name_option
@click.option("--out", metavar="DIR", help="[default: the file's out, or results]")
@click.option("--jobs", type=click.IntRange(1), default=1, metavar="N", help="Cells at a time.")
@shared.json_option
def tune(as_json: bool, **options: Any) -> None:
    """Run a grid, and keep for each fold the cell that validates best."""
    shared.show(fbpbench.tune(**options), as_json)
