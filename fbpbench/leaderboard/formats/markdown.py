"""Leaderboards as markdown: an index, and a page with a figure for each board."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tabulate import tabulate

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.figures import means_figure
from fbpbench.leaderboard.published import published
from fbpbench.leaderboard.sections import curves, methods, pages, transfer
from fbpbench.results.summary import headline

MARK = "Written by fbpbench leaderboard; edits are lost"
SUFFIXES = (".md", ".svg")


def files(boards: Sequence[Board]) -> dict[str, str]:
    found = {"README.md": _index(boards)}
    for board in boards:
        blocks = [f"# {escaped(pages.title(board))}", escaped(pages.preamble(board))]
        first, *others = [*pages.tables(board), *methods.tables(board), *published(board)]
        blocks += _section(replace(first, settings=()))
        if figure := means_figure(board, MARK):
            found[f"{board.stem}.svg"] = figure
            blocks.append(f"![Means and 95% intervals]({board.stem}.svg)")
        if first.settings:
            blocks += ["## Settings", _list(first.settings)]
        blocks += [block for table in curves.tables(board) for block in _section(table)]
        if figure := curves.figure(board, MARK):
            found[f"{board.stem}.curves.svg"] = figure
            blocks.append(f"![Learning curves]({board.stem}.curves.svg)")
        found[f"{board.stem}.md"] = _page([*blocks, *(b for t in others for b in _section(t))])
    if sections := [block for table in transfer.tables(boards) for block in _section(table)]:
        found[f"{transfer.STEM}.md"] = _page([f"# {transfer.TITLE}", *sections])
        found["README.md"] += f"\nSee also: [{transfer.TITLE}]({transfer.STEM}.md).\n"
    return found


def escaped(text: str) -> str:
    plain = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*_\[\]|~$])", r"\\\1", plain)


def paragraph(text: str) -> str:
    """Also keeps text that begins a line from starting a heading or a list."""
    return re.sub(r"^(\d*)([#+.)-])(?=[\s#-])", r"\1\\\2", escaped(text))


def _index(boards: Sequence[Board]) -> str:
    rows = [
        [
            f"[{escaped(pages.title(board))}]({board.stem}.md)",
            board.best.record["fingerprint"][:8],
            str(len(board.rows)),
            escaped(board.rows[0].label),
            pages.preset(board.best),
            headline(board.best),
            "" if board.ceiling is None else f"{board.ceiling:.3f}",
        ]
        for board in boards
    ]
    lead = "Runs share a table only if their images, labels and splits agree. "
    lead += "The ceiling is the highest PCC that the noise in the ratings allows."
    headers = ["Table", "Fingerprint", "Runs", "Top row", "Preset", "Score", "Ceiling"]
    return _page(["# Leaderboards", lead, grid(headers, rows)])


def _section(table: pages.Table) -> list[str]:
    rows = [list(map(escaped, row)) for row in table.rows]
    blocks = [
        f"## {table.title}",
        grid(list(map(escaped, table.headers)), rows),
        escaped(table.note),
    ]
    return [*blocks, _list(table.settings)] if table.settings else blocks


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def grid(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, "github", disable_numparse=True)


def _page(blocks: Iterable[str]) -> str:
    return "\n\n".join([f"<!-- {MARK} -->", *blocks]) + "\n"
