"""`fbpbench sweep`."""

from contextlib import closing
from pathlib import Path

import click

from fbpbench.cli.shared import PATH


@click.command()
@click.argument("grid", type=PATH, metavar="GRID.toml")
@click.option("--out", metavar="DIR", help="[default: the file's out, or results]")
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Cells at a time on this machine."
)
@click.option("--scheduler", metavar="ADDRESS", help="Run the cells on a Dask cluster.")
@click.option("--dry-run", is_flag=True, help="Check the cells, list their stages, and stop.")
def sweep(
    grid: Path, out: str | None, jobs: int | None, scheduler: str | None, dry_run: bool
) -> None:
    """Run every cell of a grid that is not finished, then write the leaderboard."""
    from fbpbench.errors import indented_list
    from fbpbench.sweep.cluster import Cluster
    from fbpbench.sweep.coordinator import Sweep
    from fbpbench.sweep.grid import read_grid
    from fbpbench.sweep.local import Processes

    if jobs and scheduler:
        raise click.UsageError("Give --jobs or --scheduler, not both.")
    cells = read_grid(grid)
    workers = Cluster(scheduler) if scheduler else Processes(min(jobs or 1, len(cells.cells)))
    sweep = Sweep(cells, Path(out or cells.out or "results").expanduser(), workers)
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
