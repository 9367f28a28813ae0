"""`fbpbench data` and `fbpbench cache`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import fbpbench
from fbpbench.cli import shared
from fbpbench.storage.csvtext import csv_text


@click.group()
def data() -> None:
    """Audit a dataset, or write out its split."""


@data.command()
@shared.dataset_option
@shared.data_dir_option
@shared.split_file_option
@shared.set_option
@shared.json_option
def check(
    dataset: str, data_dir: str | None, split_file: str | None, set: Sequence[str], as_json: bool
) -> None:
    """Count labels and subgroups, and list bad rows and duplicates. Fails where a run would."""
    from fbpbench.config.plugins import choose_dataset
    from fbpbench.config.request import path_of
    from fbpbench.data.check import as_text, check_dataset

    chosen, folder = choose_dataset(dataset, data_dir, set)
    record = check_dataset(chosen.name, chosen.plugin, folder, path_of(split_file))
    click.echo(json.dumps(record, indent=1) if as_json else as_text(record))
    bad = sum(not problem["known"] for problem in record["problems"])
    if bad and not chosen.plugin.skip_bad:
        raise click.ClickException(
            f"The problems above ({bad}) would stop a run. Do as each says, or else set "
            "dataset.skip_bad=true to go on without their rows."
        )


@data.command()
@shared.dataset_option
@shared.data_dir_option
@shared.task_option
@shared.protocol_option
@shared.split_file_option
@shared.set_option
@click.option("--labels", is_flag=True, help="Add each image's score or class.")
@click.option("--out", type=shared.PATH, metavar="CSV", help="[default: standard output]")
def splits(out: Path | None, **options: Any) -> None:
    """Write a protocol's split as CSV, for your own code to train on."""
    table = fbpbench.splits(**options)
    shared.emit(csv_text([table.columns, *table.itertuples(index=False)]), out)


@click.group()
def cache() -> None:
    """Show or empty the cache. FBPBENCH_CACHE moves it."""


@cache.command()
def info() -> None:
    """Show where the cache is and how much it holds."""
    from fbpbench.storage.cache import Cache

    click.echo(Cache.default().root)
    for section, size in Cache.default().sizes().items():
        click.echo(f"  {section:<11}{size / 2**20:>10.1f} MiB")


@cache.command()
def clear() -> None:
    """Delete cached features, models and images. Results are not touched."""
    from fbpbench.storage.cache import Cache

    size = sum(Cache.default().sizes().values())
    Cache.default().clear()
    click.echo(f"Freed {size / 2**20:.1f} MiB.")
