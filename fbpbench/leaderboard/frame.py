"""Runs side by side: a DataFrame, or one table for a paper."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.leaderboard.boards import boards, one_or_more, run_name
from fbpbench.leaderboard.formats import csv
from fbpbench.leaderboard.paper.write import assembled, written
from fbpbench.leaderboard.sections.paper import Layout
from fbpbench.results.read import Run, find_results, load
from fbpbench.results.reference import located
from fbpbench.results.result import Result
from fbpbench.results.schema import RESULT, SUPERSEDED
from fbpbench.storage.files import digest

if TYPE_CHECKING:
    import pandas as pd

Runs = Run | Iterable[Run]
_PLAIN = Layout(metrics=[], digits=4, std=True, published=False, ablation=None, caption=None)


class _Options(TypedDict, total=False):
    metrics: str | Sequence[str]
    digits: int
    std: bool
    compare: Sequence[tuple[Run, Run]]
    rename: Mapping[str, str] | None
    ablation: bool | None
    published: bool
    caption: str | None
    label: str | None
    out: str | PathLike[str] | None
    bibtex: str | PathLike[str] | None


@overload
def table(runs: Runs = ..., baseline: Run | None = ...) -> "pd.DataFrame": ...
@overload
def table(
    runs: Runs = ..., baseline: Run | None = ..., *, format: str, **options: Unpack[_Options]
) -> str: ...


def table(
    runs: Runs = "results",
    baseline: Run | None = None,
    *,
    format: str | None = None,
    metrics: str | Sequence[str] = (),
    digits: int = 4,
    std: bool = True,
    compare: Sequence[tuple[Run, Run]] = (),
    rename: Mapping[str, str] | None = None,
    ablation: bool | None = None,
    published: bool = False,
    caption: str | None = None,
    label: str | None = None,
    out: str | PathLike[str] | None = None,
    bibtex: str | PathLike[str] | None = None,
) -> "pd.DataFrame | str":
    """A DataFrame with a row for each run, or with `format` the text of one table for a paper.

    `runs` are results, or folders that are searched at any depth. `baseline` is a result, or a
    run's folder, id or name.

    The DataFrame has the columns of `fbpbench leaderboard --format csv`, without those that are
    empty in every row. Runs are ranked and tested only against those on the same split; the column
    `table` says which belong together.

    `format` is latex, markdown or csv. The options after it are those of `fbpbench table`:

    >>> table([ours, plain], plain, format="latex", metrics=["pcc", "mae"], out="main.tex")
    """
    layout = Layout(one_or_more(metrics), digits, std, published, ablation, caption)
    baseline, compare = baseline and _row(baseline), [(_row(a), _row(b)) for a, b in compare]
    groups = _groups(list(map(_row, one_or_more(runs))), baseline)
    if format is not None:
        made = assembled(groups, baseline, compare, rename or {}, layout)
        paths = (Path(path).expanduser() if path else None for path in (out, bibtex))
        return written(made, format, label, *paths)
    if layout != _PLAIN or any((compare, rename, label, out, bibtex)):
        raise UserError('These options need a format: "latex", "markdown" or "csv".')

    import pandas as pd

    results = list({result.id: result for group in groups for result in group}.values())
    ranked = boards(results, [] if baseline is None else [run_name(baseline)])
    rows = [{"table": board.stem, **row} for board in ranked for row in csv.rows(board)]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _row(run: Run) -> Run:
    """A superseded result shares its id with the run's current one, so it gets an id of its own."""
    if not isinstance(run, Result) and Path(run).parent.name != SUPERSEDED:
        return run
    result = load(run)
    if result.folder.parent.name != SUPERSEDED:
        return result
    own_id = f"{result.id}_{digest(result.record['stamp'], result.record.get('finished'))[:8]}"
    return replace(result, record={**result.record, "id": own_id})


def _groups(given: Sequence[Run], baseline: Run | None) -> list[list[Result]]:
    """The runs that each argument stands for, and then the baseline if it was not among them."""
    if isinstance(baseline, Result) or (baseline and (located(Path(baseline)) / RESULT).exists()):
        given = [*given, baseline]
    paths = [run if isinstance(run, Result) else located(Path(run)) for run in given]
    found, unfinished = find_results(path for path in paths if isinstance(path, Path))
    if unfinished:
        listed = indented_list(map(str, unfinished))
        progress.note(f"These runs are unfinished, and not in the table:{listed}")
    groups = [
        [path] if isinstance(path, Result) else [r for r in found if r.folder.is_relative_to(path)]
        for path in paths
    ]
    if not any(groups):
        raise UserError("There is no finished run to put in a table.")
    return groups
