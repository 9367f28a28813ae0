"""Options and arguments that several commands have."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fbpbench.storage.files import write_bytes
from fbpbench.storage.overwrite import require_replaceable

if TYPE_CHECKING:
    from fbpbench.results.result import Result

PATH = click.Path(path_type=Path)

run_argument = click.argument("run", type=PATH)
runs_argument = click.argument("runs", type=PATH, nargs=-1, required=True, metavar="RUN...")
data_dir_option = click.option(
    "--data-dir", metavar="PATH", help="The dataset's folder or zip; else under FBPBENCH_DATA."
)
dataset_option = click.option("--dataset", metavar="NAME", required=True)
device_option = click.option("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
set_option = click.option(
    "--set", metavar="KIND.OPTION=VALUE", multiple=True, help="Set an option; repeatable."
)
split_file_option = click.option(
    "--split-file", metavar="CSV", help="Your own split: image and split, or image and fold."
)
task_option = click.option("--task", metavar="regression|classification", default="regression")
protocol_option = click.option("--protocol", metavar="5fold|8:2|official", help="[default: 5fold]")
name_option = click.option("--name", metavar="LABEL", help="What tables call this run.")
out_option = click.option(
    "--out",
    metavar="DIR",
    default="results",
    show_default=True,
    help="Where the run's folder goes.",
)


def show(result: "Result", as_json: bool) -> None:
    """The place comes first, so that a run ends with its answer."""
    show_place(result)
    click.echo(json.dumps(result.record, indent=1) if as_json else str(result))
    for comparison in result.comparisons if as_json else ():
        click.echo(comparison.conclusion, err=True)


def show_place(result: "Result") -> None:
    click.echo(f"Saved in {result.folder}. `fbpbench leaderboard` compares runs.\n", err=True)


def emit(text: str, out: Path | None) -> None:
    """To standard output, or to a file that is new or has this text already."""
    content = text.encode(errors="backslashreplace")
    if out is None:
        click.echo(content, nl=False)
    else:
        require_replaceable(out, lambda path: path.read_bytes() == content, "this same table")
        write_bytes(out, content)
