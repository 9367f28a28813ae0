"""Runs side by side: a DataFrame, or one table for a paper."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, overload

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.leaderboard.boards import (
    Board,
    boards,
    finished_runs,
    named,
    one_or_more,
    run_name,
)
from fbpbench.leaderboard.formats import csv
from fbpbench.leaderboard.formats.table import NEEDS
from fbpbench.leaderboard.lines import Line, lines_of
from fbpbench.leaderboard.published import BIBTEX_OPENING, more_bibtex
from fbpbench.leaderboard.sections.paper import CSV_OPENING, Comparison, Layout
from fbpbench.leaderboard.sections.paper_notes import notes
from fbpbench.results import read
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import RESULT, SUPERSEDED
from fbpbench.storage.files import digest, write_bytes
from fbpbench.storage.overwrite import begins_with, require_replaceable

if TYPE_CHECKING:
    import pandas as pd

Runs = Run | Iterable[Run]
_PLAIN = Layout(
    metrics=[], digits=4, std=True, published=False, ablation=None, caption=None, differences=False
)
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
    differences: bool
    cost: bool
    device: str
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
    differences: bool = False,
    cost: bool = False,
    device: str = "auto",
) -> "pd.DataFrame | str":
    """A DataFrame with a row for each run, or with `format` the text of one table for a paper.

    `runs` are results, or folders that are searched at any depth. `baseline` is a result, or a
    run's folder, id or name.

    The DataFrame has the columns of `fbpbench leaderboard --format csv`, without those that are
    empty in every row. Runs are ranked and tested only against those on the same split; the column
    `table` says which belong together.

    `format` is latex, markdown or csv. Runs on several datasets, traits or splits then stand side
    by side, as groups of columns. The options after it are those of `fbpbench table`:

    >>> table([ours, plain], plain, format="latex", metrics=["pcc", "mae"], out="main.tex")
    """
    layout = Layout(one_or_more(metrics), digits, std, published, ablation, caption, differences)
    baseline, compare = baseline and _row(baseline), [(_row(a), _row(b)) for a, b in compare]
    groups = _groups(list(map(_row, one_or_more(runs))), baseline)
    if format is not None:
        made = _assembled(groups, baseline, compare, rename or {}, layout)
        if cost:
            _measure(made, device)
        paths = (Path(path).expanduser() if path else None for path in (out, bibtex))
        return _written(made, format, label, *paths)
    if layout != _PLAIN or any((compare, rename, label, out, bibtex, cost)):
        raise UserError('These options need a format: "latex", "markdown" or "csv".')

    import pandas as pd

    results = list({result.id: result for group in groups for result in group}.values())
    ranked = _boards(results, [] if baseline is None else [_name(baseline)])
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
    if isinstance(baseline, Result) or (
        baseline and (read.located(Path(baseline)) / RESULT).exists()
    ):
        given = [*given, baseline]
    paths = [run if isinstance(run, Result) else read.located(Path(run)) for run in given]
    folders = [path for path in paths if isinstance(path, Path)]
    found = finished_runs(folder for folder in folders if not _is_shipped(folder))
    found += finished_runs(filter(_is_shipped, folders))
    groups = [
        [path] if isinstance(path, Result) else [r for r in found if r.folder.is_relative_to(path)]
        for path in paths
    ]
    if not any(groups):
        raise UserError("There is no finished run to put in a table.")
    own = {run.id for group in groups for run in group if not _is_shipped(run.folder)}
    for group in groups:
        for n, run in enumerate(group):
            if run.id in own and _is_shipped(run.folder):  # it stands beside the user's own result
                group[n] = replace(run, record={**run.record, "id": read.PREFIX + run.id})
    return groups


def _is_shipped(folder: Path) -> bool:
    return folder.resolve().is_relative_to(read.reference_folder().resolve())


def _name(run: Run) -> str:
    """What finds a run among the table's. An id would not tell a run from its own reference."""
    return str(run.folder) if isinstance(run, Result) and _is_shipped(run.folder) else run_name(run)


def _boards(results: Sequence[Result], baselines: Sequence[str] = ()) -> list[Board]:
    return boards(results, baselines, [r.id for r in results if r.id.startswith(read.PREFIX)])


def _assembled(
    groups: Sequence[Sequence[Result]],
    baseline: Run | None,
    compare: Iterable[tuple[Run, Run]],
    rename: Mapping[str, str],
    layout: Layout,
) -> Comparison:
    """The groups keep their order, and within a group the best run comes first. Tests on another
    dataset come last."""
    results = list({result.id: result for group in groups for result in group}.values())
    tables = [run.table for run in sorted(results, key=lambda run: run.origin == "cross-dataset")]
    ranked = sorted(_boards(results), key=lambda board: tables.index(board.best.table))
    rows = {row.result.id: row for board in ranked for row in board.rows}
    places = {run: place for place, run in enumerate(rows)}
    order = (
        run for group in groups for run in sorted((r.id for r in group), key=places.__getitem__)
    )
    lines = lines_of([rows[run] for run in dict.fromkeys(order)])
    line_of = {row.result.id: line for line in lines for row in line.rows.values()}

    def only(run: Run, option: str) -> Line:
        found = [result.id for result in named(_name(run), results, option)]
        if len({line_of[each] for each in found}) > 1:
            listed = indented_list(found)
            raise UserError(f"{option} {run} fits several runs. Give one of their ids:{listed}")
        return line_of[found[0]]

    for run, text in rename.items():
        line = only(run, "--rename")
        line.method = replace(line.method, record={**line.method.record, "name": text})
    pairs: list[tuple[Line, Line]] = []
    if baseline is not None:
        against = only(baseline, "--baseline")
        pairs += [(line, against) for line in lines if line is not against]
    for first, second in compare:
        line, against = only(first, "--compare"), only(second, "--compare")
        if line is against or not line.rows.keys() & against.rows.keys():
            raise UserError(
                "--compare needs two runs of the same dataset, task and split, and was given "
                f"{run_name(first)} and {run_name(second)}."
            )
        pairs.append((line, against))
    if layout.differences and not pairs:
        planned = (entry for board in ranked for entry in board.planned)
        pairs = [(line_of[e.row.result.id], line_of[e.against.result.id]) for e in planned]
    made = Comparison(ranked, lines, pairs, layout)
    if not made.tests and (layout.differences or pairs):
        raise UserError(
            "There is nothing to test. With --baseline or --compare, name a run that shares its "
            "dataset, task and split with another."
        )
    return made


def _measure(made: Comparison, device: str) -> None:
    """The only part of a table that needs torch and the runs' models."""
    from fbpbench.analysis.apply.cost import model_cost

    faults = []
    for line in made.lines:
        for row in line.rows.values():
            try:
                made.costs[line] = model_cost(row.result, device)
                break
            except UserError as error:
                fault = f"{made.labels[line]}: {error}"
        else:
            faults.append(fault)
    if not made.costs:
        raise UserError(f"No run's model can be measured:{indented_list(faults)}")
    if faults:
        progress.note(f"These rows get no costs:{indented_list(faults)}")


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
        table = made.table(bool(bibtex), notes(made, bool(bibtex)))
        text = f"{_OPENINGS[form]}\n{NEEDS}\n{table.latex(label)}\n"
    elif form == "markdown":
        table = made.table(False, notes(made, False))
        text = f"{_OPENINGS[form]}\n\n{table.markdown('{}')}\n"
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
