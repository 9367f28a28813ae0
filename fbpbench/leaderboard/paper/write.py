"""From the runs and comparisons that the user names to the table's text and files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.leaderboard.boards import Board, Row, boards, named, run_name
from fbpbench.leaderboard.paper import formats
from fbpbench.leaderboard.sections import pages
from fbpbench.leaderboard.sections.paper import Layout, Paper, paper
from fbpbench.results.read import Run
from fbpbench.results.result import Result
from fbpbench.storage.files import write_bytes

_LABEL = re.compile(r"[A-Za-z0-9:._/+-]+")


def assembled(
    groups: Sequence[Sequence[Result]],
    baseline: Run | None,
    compare: Iterable[tuple[Run, Run]],
    rename: Mapping[str, str],
    layout: Layout,
) -> Paper:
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
    return paper(board, shown, pairs, layout)


def written(
    table: Paper, form: str, label: str | None, out: Path | None, bibtex: Path | None
) -> str:
    """The table's text. Neither file is written unless both may be."""
    if form not in formats.FORMATS:
        raise unknown("format", form, formats.FORMATS)
    if label is not None and not _LABEL.fullmatch(label):
        raise UserError("--label may hold only letters, digits and : . _ / + -")
    if out and bibtex and out.resolve() == bibtex.resolve():
        raise UserError("--out and --bibtex must be two files.")
    if form == "latex":
        text = formats.as_latex(table, label, cite=bibtex is not None)
    else:
        text = formats.as_csv(table) if form == "csv" else formats.as_markdown(table)
    if out:
        _require_ours(out, form, "--out")
    if bibtex:
        _require_ours(bibtex, "bibtex", "--bibtex")
        before = bibtex.read_bytes() if bibtex.exists() else b""
        write_bytes(bibtex, before + formats.more_bibtex(table, before.decode("latin-1")).encode())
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


def _require_ours(path: Path, kind: str, option: str) -> None:
    if not path.exists():
        return
    opening = formats.OPENINGS[kind].encode()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(opening)) in (opening, b""):
                return
    raise UserError(
        f"{path} exists, and is not a {kind} file from `fbpbench table`. Give another {option}."
    )
