"""`fbpbench leaderboard` and `fbpbench table`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import fbpbench
from fbpbench.cli.shared import PATH, device_option

_BY_SUFFIX = {".tex": "latex", ".csv": "csv"}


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


@click.command()
@click.argument("runs", nargs=-1, required=True, type=PATH, metavar="RUN...")
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "latex", "csv"]),
    help="[default: by the ending of --out, or else markdown]",
)
@click.option("--out", type=PATH, metavar="FILE", help="[default: standard output]")
@click.option(
    "--metrics",
    metavar="A,B",
    multiple=True,
    help="The columns; tests use the first. [default: all]",
)
@click.option("--digits", type=int, default=4, show_default=True, help="Decimal places.")
@click.option("--std/--no-std", default=True, help="Show the standard deviations. [default: std]")
@click.option("--baseline", metavar="RUN", help="Test every other row against this one.")
@click.option(
    "--compare", nargs=2, multiple=True, metavar="A B", help="Test row A against row B; repeatable."
)
@click.option(
    "--differences",
    is_flag=True,
    help="Show each test's difference, interval and p. Alone, it tests twins and controls.",
)
@click.option(
    "--rename", nargs=2, multiple=True, metavar="RUN TEXT", help="Name a row; repeatable."
)
@click.option(
    "--ablation/--no-ablation",
    default=None,
    help="A column for each option that differs. [default: if the runs have the same plugins]",
)
@click.option("--published", is_flag=True, help="Add the figures that papers report.")
@click.option("--cost", is_flag=True, help="Measure parameters, MACs, latency and memory.")
@device_option
@click.option("--caption", metavar="TEXT")
@click.option("--label", metavar="KEY", help="For LaTeX's \\ref.")
@click.option("--bibtex", type=PATH, metavar="FILE", help="Write the references, and cite them.")
def table(
    runs: Sequence[Path],
    form: str | None,
    out: Path | None,
    rename: Sequence[tuple[str, str]],
    **options: Any,
) -> None:
    """Write one table for a paper, with the runs as its rows.

    Runs on several datasets, traits or splits stand side by side, as groups of columns.
    """
    form = form or _BY_SUFFIX.get(out.suffix.lower() if out else "", "markdown")
    text = fbpbench.table(runs, format=form, out=out, rename=dict(rename), **options)
    click.echo(f"{out}\n" if out else text, nl=False)
