"""`fbpbench leaderboard`."""

from collections.abc import Sequence
from pathlib import Path

import click

import fbpbench
from fbpbench.cli.shared import PATH


@click.command()
@click.option(
    "--results", type=PATH, metavar="DIR", multiple=True, default=["results"], show_default=True
)
@click.option(
    "--out",
    type=PATH,
    metavar="DIR",
    help="[default: the results folder, or its parent if that is called leaderboards]",
)
@click.option(
    "--format", "form", type=click.Choice(["markdown", "html", "latex", "csv"]), default="markdown"
)
@click.option(
    "--baseline",
    metavar="RUN",
    multiple=True,
    help="A folder, id or name to test its table's rows against.",
)
@click.option("--reference", is_flag=True, help="Add the runs that come with fbpbench.")
@click.option("--check", is_flag=True, help="Write nothing; fail if the files are stale.")
def leaderboard(
    results: Sequence[Path],
    out: Path | None,
    form: str,
    baseline: Sequence[str],
    reference: bool,
    check: bool,
) -> None:
    """Write tables with paired t-tests from finished runs."""
    for path in fbpbench.write_leaderboards(results, out, form, baseline, reference, check):
        click.echo(f"{path} is current." if check else path)
