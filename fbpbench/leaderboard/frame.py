"""Runs side by side: a DataFrame, or one table for a paper."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.leaderboard.boards import (
    Board,
    Row,
    boards,
    finished_runs,
    named,
    one_or_more,
    run_name,
)
from fbpbench.leaderboard.formats import csv
from fbpbench.leaderboard.formats.table import NEEDS
from fbpbench.leaderboard.published import BIBTEX_OPENING, more_bibtex
from fbpbench.leaderboard.sections import pages
from fbpbench.leaderboard.sections.paper import CSV_OPENING, Comparison, Layout
from fbpbench.results.read import Run, load, located
from fbpbench.results.result import Result
from fbpbench.results.schema import RESULT, SUPERSEDED
from fbpbench.storage.files import digest, write_bytes
from fbpbench.storage.overwrite import begins_with, require_replaceable

if TYPE_CHECKING:
    import pandas as pd

Runs = Run | Iterable[Run]
_PLAIN = Layout(metrics=[], digits=4, std=True, published=False, ablation=None, caption=None)
_MARK = "Written by fbpbench table; edits are lost"
_OPENINGS = {"markdown": f"<!-- {_MARK} -->", "latex": f"% {_MARK}", "csv": CSV_OPENING}
_LABEL = re.compile(r"[A-Za-z0-9:._/+-]+")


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
        made = _assembled(groups, baseline, compare, rename or {}, layout)
        paths = (Path(path).expanduser() if path else None for path in (out, bibtex))
        return _written(made, format, label, *paths)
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
    found = finished_runs(path for path in paths if isinstance(path, Path))
    groups = [
        [path] if isinstance(path, Result) else [r for r in found if r.folder.is_relative_to(path)]
        for path in paths
    ]
    if not any(groups):
        raise UserError("There is no finished run to put in a table.")
    return groups


def _assembled(
    groups: Sequence[Sequence[Result]],
    baseline: Run | None,
    compare: Iterable[tuple[Run, Run]],
    rename: Mapping[str, str],
    layout: Layout,
) -> Comparison:
    """The groups keep their order, and within a group the best run comes first."""
    results = list({result.id: result for group in groups for result in group}.values())
    titles = {_only(run, results, "--rename"): text for run, text in rename.items()}
    board = _one_board([_renamed(result, titles) for result in results])
    rows = {row.result.id: row for row in board.rows}
    ranked = (sorted((rows[r.id] for r in group), key=lambda row: row.rank) for group in groups)
    shown = list({row.rank: row for group in ranked for row in group}.values())

    pairs: list[tuple[Row, Row]] = []
    if baseline is not None:
        against = rows[_only(baseline, results, "--baseline")]
        pairs += [(row, against) for row in shown if row is not against]
    for pair in compare:
        row, against = (rows[_only(run, results, "--compare")] for run in pair)
        if row is against:
            raise UserError(f"--compare needs two runs, and was given {row.result.id} twice.")
        pairs.append((row, against))
    return Comparison(board, shown, pairs, layout)


def _written(
    made: Comparison, form: str, label: str | None, out: Path | None, bibtex: Path | None
) -> str:
    """The table's text. Neither file is written unless both may be."""
    if form not in _OPENINGS:
        raise unknown("format", form, _OPENINGS)
    if label is not None and not _LABEL.fullmatch(label):
        raise UserError("--label may hold only letters, digits and : . _ / + -")
    if out and bibtex and out.resolve() == bibtex.resolve():
        raise UserError("--out and --bibtex must be two files.")
    if form == "latex":
        text = f"{_OPENINGS[form]}\n{NEEDS}\n{made.table(cite=bool(bibtex)).latex(label)}\n"
    elif form == "markdown":
        text = f"{_OPENINGS[form]}\n\n{made.table(cite=False).markdown('{}')}\n"
    else:
        text = made.numbers().csv()
    what = "file from `fbpbench table`"
    if out:
        require_replaceable(out, begins_with(_OPENINGS[form]), f"a {form} {what}")
    if bibtex:
        require_replaceable(bibtex, begins_with(BIBTEX_OPENING), f"a BibTeX {what}", "--bibtex")
        before = bibtex.read_bytes() if bibtex.exists() else b""
        write_bytes(bibtex, before + more_bibtex(made.citations, before.decode("latin-1")).encode())
    if out:
        write_bytes(out, text.encode())
    return text


def _only(run: Run, results: Sequence[Result], option: str) -> str:
    first, *others = named(run_name(run), results, option)
    if others:
        listed = indented_list(result.id for result in (first, *others))
        raise UserError(f"{option} {run} fits several runs. Give one of their ids:{listed}")
    return first.id


def _renamed(result: Result, titles: Mapping[str, str]) -> Result:
    name = titles.get(result.id, result.record["name"])
    return replace(result, record={**result.record, "name": name})


def _one_board(results: Sequence[Result]) -> Board:
    board, *others = boards(results)
    if others:
        listed = indented_list(
            f"{pages.title(each)}, fingerprint {each.best.record['fingerprint'][:8]}: "
            f"{len(each.rows)} of the runs, such as {each.best.folder}"
            for each in (board, *others)
        )
        raise UserError(
            "A table's runs must share a dataset, a task and a split. "
            f"Give the runs of only one of these:{listed}"
        )
    return board
