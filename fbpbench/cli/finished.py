"""The commands that take finished runs: compare, report, verify, predict and evaluate."""

import json
from collections.abc import Sequence
from pathlib import Path

import click

from fbpbench.cli import shared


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
    from fbpbench.analysis import compare
    from fbpbench.analysis import ground_truth as rated
    from fbpbench.config import resolve as config
    from fbpbench.results import read as results
    from fbpbench.results import significance

    a, b = results.read_result(run_a), results.read_result(run_b)
    significance.require_comparable(a, b)
    comparison = compare.compare(a, b, metric, rated.at_hand(a, config.path_of(data_dir)))
    click.echo(json.dumps(comparison.record(), indent=1) if as_json else comparison.text())


@click.command()
@shared.run_argument
@shared.data_dir_option
def report(run: Path, data_dir: str | None) -> None:
    """Write report.html, with charts and subgroups, in a run's folder."""
    from fbpbench.analysis import ground_truth as rated
    from fbpbench.analysis import report
    from fbpbench.config import resolve as config
    from fbpbench.results import read as results

    result = results.read_result(run)
    click.echo(report.write_report(result, rated.at_hand(result, config.path_of(data_dir))))


@click.command()
@shared.run_argument
@shared.data_dir_option
@shared.split_file_option
def verify(run: Path, data_dir: str | None, split_file: str | None) -> None:
    """Score a run's predictions against your own copy of the dataset."""
    from fbpbench.analysis import verify
    from fbpbench.config import resolve as config
    from fbpbench.results import read as results

    count = verify.verify(
        results.read_result(run), config.path_of(data_dir), config.path_of(split_file)
    )
    click.echo(f"Verified: the splits agree, and {count:,} predictions give the recorded metrics.")


@click.command()
@shared.run_argument
@click.argument(
    "images",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
    metavar="IMAGE_OR_FOLDER...",
)
@click.option("--fold", type=int, metavar="K", help="Only this fold's models.")
@click.option("--seed", type=int, metavar="S", help="Only this seed's models.")
@click.option("--out", type=shared.PATH, metavar="CSV", help="[default: standard output]")
@shared.device_option
def predict(
    run: Path,
    images: Sequence[Path],
    fold: int | None,
    seed: int | None,
    out: Path | None,
    device: str,
) -> None:
    """Score new images with the mean of a run's fitted models, as CSV."""
    from fbpbench.analysis import predict
    from fbpbench.results import read as results
    from fbpbench.storage import csvtext
    from fbpbench.storage import files as storage

    result, found = results.read_result(run), predict.find_images(images)
    scores = predict.predict(result, list(found), found, fold, seed, device).averaged()
    text = csvtext.csv_text([("image", "prediction"), *zip(map(str, found), scores, strict=True)])
    if out:
        storage.write_bytes(out, text.encode())
    else:
        click.echo(text, nl=False)


@click.command()
@shared.run_argument
@shared.dataset_option
@shared.data_dir_option
@shared.set_option
@shared.device_option
@shared.json_option
def evaluate(
    run: Path, dataset: str, data_dir: str | None, set: Sequence[str], device: str, as_json: bool
) -> None:
    """Test a run's fitted models on another dataset."""
    from fbpbench.analysis import cross_dataset as evaluate
    from fbpbench.config import resolve as config
    from fbpbench.results import read as results

    result, chosen = results.read_result(run), config.choose_one("dataset", dataset, "small", set)
    record = evaluate.evaluate(result, chosen, config.path_of(data_dir), device)
    click.echo(json.dumps(record, indent=1) if as_json else evaluate.describe(result, record))
