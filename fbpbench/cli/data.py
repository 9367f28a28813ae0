"""`fbpbench data`."""

import json
from collections.abc import Sequence

import click

from fbpbench.cli import shared


@click.group()
def data() -> None:
    """Audit a dataset."""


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
    from fbpbench.config.plugins import choose_one
    from fbpbench.config.request import path_of
    from fbpbench.data.check import as_text, check_dataset

    chosen = choose_one("dataset", dataset, "small", set)
    record = check_dataset(chosen.name, chosen.plugin, path_of(data_dir), path_of(split_file))
    click.echo(json.dumps(record, indent=1) if as_json else as_text(record))
    bad = sum(not problem["known"] for problem in record["problems"])
    if bad and not chosen.plugin.skip_bad:
        raise click.ClickException(
            f"{bad} rows cannot be used. Mend them, or set dataset.skip_bad=true."
        )
