"""Runs side by side in a DataFrame."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fbpbench.api import UserError
from fbpbench.leaderboard import sheet
from fbpbench.leaderboard.boards import boards
from fbpbench.results.read import Run, find_results
from fbpbench.results.result import Result

if TYPE_CHECKING:
    import pandas as pd


def table(runs: Run | Iterable[Run] = "results", baseline: Run | None = None) -> "pd.DataFrame":
    """A row for each run, with the columns of `fbpbench leaderboard --format csv`.

    `runs` are results, or folders that are searched at any depth. Runs are ranked and tested only
    against those on the same split; the column `table` says which belong together. `baseline` is
    a result, or a run's folder, id or name. Columns that are empty in every row are left out.
    """
    import pandas as pd

    given = [runs] if isinstance(runs, Result | str | PathLike) else list(runs)
    found = find_results(Path(run).expanduser() for run in given if not isinstance(run, Result))[0]
    found += [run for run in (*given, baseline) if isinstance(run, Result)]
    if not found:
        raise UserError("There is no finished run to put in a table.")
    names = (
        [] if baseline is None else [baseline.id if isinstance(baseline, Result) else str(baseline)]
    )
    ranked = boards(list({result.id: result for result in found}.values()), names)
    rows = [{"table": board.stem, **row} for board in ranked for row in sheet.rows(board)]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")
