"""`fbpbench run` and `fbpbench sweep`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import fbpbench
from fbpbench.cli import shared
from fbpbench.cli.shared import PATH

_REAL_DATA = """\
These are drawn faces with simulated raters, so the figures only show that the pipeline works.
For real data, download SCUT-FBP5500 (https://github.com/HCIILAB/SCUT-FBP5500-Database-Release)
and add:  --dataset scut-fbp5500 --data-dir PATH/SCUT-FBP5500_v2.1.zip
For your own images and a labels.csv, add:  --dataset folder --data-dir PATH"""

_no_twin = click.option(
    "--no-twin", is_flag=True, help="Do not also run an augmented method without its augmenter."
)


@click.command(context_settings={"show_default": True})
@click.option("--dataset", metavar="NAME", default="demo")
@shared.data_dir_option
@click.option("--method", metavar="NAME", help="A named recipe. Other options override it.")
@click.option("--backbone", metavar="NAME", default="dit", help="A+B joins two.")
@click.option("--augmenter", metavar="NAME", default="none", help="A+B chains two.")
@click.option("--head", metavar="NAME", default="mlp")
@shared.task_option
@shared.protocol_option
@shared.split_file_option
@click.option("--tune", metavar="frozen|full", default="frozen", help="full trains the backbone.")
@click.option(
    "--faces",
    metavar="whole|aligned|both",
    help="The whole image, its aligned face, or both. [default: aligned for dit, else whole]",
)
@click.option("--seeds", type=int, metavar="N", help="[default: 1 with folds, 5 on one split]")
@click.option(
    "--train-fraction", type=float, metavar="F", default=1.0, help="Train on this share of images."
)
@click.option("--preset", metavar="demo|small|paper", help="[default: small; demo on demo data]")
@shared.set_option
@shared.name_option
@shared.device_option
@shared.out_option
@click.option("--against", metavar="RUN", help="End with a test against this finished run.")
@_no_twin
@click.option("--jobs", type=click.IntRange(1), default=1, metavar="N", help="Splits at a time.")
@click.option("--final", is_flag=True, help="Then fit one model to all the data, to predict with.")
@click.option("--dry-run", is_flag=True, help="List the stages and what is cached, and stop.")
@shared.json_option
def run(
    dry_run: bool, as_json: bool, against: str | None, no_twin: bool, jobs: int, **options: Any
) -> None:
    """Run a dataset × backbone × augmenter × head under a protocol.

    `fbpbench plugins` lists the names, and `fbpbench plugins show NAME` a plugin's options.
    """
    source = click.get_current_context().get_parameter_source
    options = {k: v for k, v in options.items() if source(k) is not ParameterSource.DEFAULT}
    final = options.pop("final", False)
    if dry_run:
        click.echo(_planned(options, final, as_json))
        return
    result = fbpbench.run(twin=not no_twin, against=against, jobs=jobs, final=final, **options)
    if result.config["dataset"]["name"] == "demo":
        click.echo(f"{_REAL_DATA}\n", err=True)
    shared.show(result, as_json)


def _planned(options: dict[str, Any], final: bool, as_json: bool) -> str:
    from tabulate import tabulate

    from fbpbench.config.request import Request
    from fbpbench.config.resolve import resolve
    from fbpbench.runner.dry_run import Stage, list_stages
    from fbpbench.runner.prepare import prepare

    experiment = prepare(resolve(Request.of(options)), dry=True)
    stages = list_stages(experiment, final)
    if not as_json:
        return f"{experiment.id}\n\n{tabulate(stages, Stage._fields)}"
    listed = [stage._asdict() for stage in stages]
    plan = {"id": experiment.id, "config": experiment.config_record, "stages": listed}
    return json.dumps(plan, indent=1)


@click.command()
@click.argument("grid", type=PATH, metavar="GRID.toml")
@click.option("--out", metavar="DIR", help="[default: the file's out, or results]")
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Cells at a time on this machine."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run the cells on a Dask cluster.")
@_no_twin
@click.option("--dry-run", is_flag=True, help="Check the cells, list their stages, and stop.")
def sweep(
    grid: Path,
    out: str | None,
    jobs: int | None,
    scheduler: str | None,
    no_twin: bool,
    dry_run: bool,
) -> None:
    """Run every cell of a grid that is not finished, then write the leaderboard."""
    from fbpbench.errors import indented_list
    from fbpbench.runner.workers import Processes
    from fbpbench.sweep.cluster import Cluster
    from fbpbench.sweep.coordinator import Sweep
    from fbpbench.sweep.grid import read_grid

    if jobs and scheduler:
        raise click.UsageError("Give --jobs or --scheduler, not both.")
    cells = read_grid(grid)
    workers = Cluster(scheduler) if scheduler else Processes(min(jobs or 1, len(cells.cells)))
    sweep = Sweep(cells, Path(out or cells.out or "results").expanduser(), workers, not no_twin)
    with closing(workers):
        if dry_run:
            click.echo(sweep.plan(sweep.check(listing=True)))
            return
        done = sweep.run()
    click.echo(sweep.summary(done))
    faults = sweep.faults(done)
    if faults:
        click.echo(f"\nFailed:{indented_list(faults, len(faults))}", err=True)
    if len(faults) < len(done):
        click.echo(f"\n{sweep.leaderboard(done)}")
    if faults:
        raise click.ClickException(f"{len(faults)} of the {len(done)} cells failed.")
