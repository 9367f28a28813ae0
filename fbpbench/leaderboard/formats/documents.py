"""Leaderboards as documents: markdown pages with an index, or LaTeX files to `\\input`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from textwrap import indent

from fbpbench.leaderboard import published
from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.figures import MARK, curves_figure, means_figure
from fbpbench.leaderboard.formats.table import NEEDS, Cell, Styled, Table, as_markdown, bullets
from fbpbench.leaderboard.sections import curves, pages, transfer
from fbpbench.results.wording import headline

MARKDOWN_OPENING, LATEX_OPENING = f"<!-- {MARK} -->", f"% {MARK}"


def markdown_files(boards: Sequence[Board]) -> dict[str, str]:
    found = {"README.md": _page("Leaderboards", _index(boards))}
    for board in boards:
        ranking, *others = [*pages.tables(board), *published.tables(board)]
        parts = [bullets(published.answer(board)), as_markdown(pages.preamble(board))]
        parts.append(replace(ranking, items=()).markdown())
        if figure := means_figure(board):
            found[f"{board.stem}.svg"] = figure
            parts.append(f"![Means and 95% intervals]({board.stem}.svg)")
        if ranking.items:
            parts += ["## Settings", bullets(ranking.items)]
        parts += map(Table.markdown, curves.tables(board))
        if figure := curves_figure(board):
            found[f"{board.stem}.curves.svg"] = figure
            parts.append(f"![Learning curves]({board.stem}.curves.svg)")
        parts += [*map(Table.markdown, others), *_commands(board)]
        found[f"{board.stem}.md"] = _page(pages.title(board), parts)
    if tables := transfer.tables(boards):
        found[f"{transfer.STEM}.md"] = _page(transfer.TITLE, map(Table.markdown, tables))
        found["README.md"] += f"\nSee also: [{transfer.TITLE}]({transfer.STEM}.md).\n"
    return found


def latex_files(boards: Sequence[Board]) -> dict[str, str]:
    found = {}
    for board in boards:
        ranking, *others = [*pages.tables(board), *curves.tables(board), *published.tables(board)]
        ranking = replace(ranking, notes=[f"{pages.preamble(board)} {ranking.notes[0]}"])
        found[f"{board.stem}.tex"] = _latex(pages.title(board), [ranking, *others])
    if tables := transfer.tables(boards):
        found[f"{transfer.STEM}.tex"] = _latex(transfer.TITLE, tables)
    return found


def _index(boards: Sequence[Board]) -> list[str]:
    rows: list[list[Cell]] = []
    for board in boards:
        best, metric = board.rows[0], board.best.primary
        quoted = (f"{r.metrics[metric]} ({r.method})" for r in published.ranked_figures(board))
        caveat = any(row.caveat for row in published.figures(board))
        rows.append(
            [
                Styled(pages.title(board), link=f"{board.stem}.md"),
                headline(board.best) + (f" {pages.OUTDATED}" if best.result.outdated else ""),
                next(quoted, "") + (", on another split" if caveat else ""),
                "" if board.ceiling is None else f"{board.ceiling:.3f}",
                best.label,
                pages.preset(board.best),
                str(len(board.rows)),
                board.best.record["fingerprint"][:8],
            ]
        )
    lead = "Runs share a table only if their images, labels and splits agree. "
    lead += "The ceiling is the highest PCC that the noise in the ratings allows."
    lead += " Published figures are their authors' own, and are not reproduced or tested here."
    headers = ["Table", "Best score", "Best published", "Ceiling", "Top row", "Preset", "Runs"]
    note = pages.warnings([board.rows[0] for board in boards])
    return [Table(lead, [*headers, "Fingerprint"], rows, [note]).markdown("{}")]


def _commands(board: Board) -> list[str]:
    """An indented block, which no text in it can end."""
    rows = (row for row in board.rows if row.result.command)
    lines = [f"# {row.rank}. {' '.join(row.label.split())}\n{row.result.command}" for row in rows]
    block = indent("\n\n".join(lines), "    ")
    return ["## Commands", "Each of these makes a row again.", block] if lines else []


def _page(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join([MARKDOWN_OPENING, f"# {as_markdown(title)}", *parts]) + "\n"


def _latex(title: str, tables: Iterable[Table]) -> str:
    parts = (replace(table, title=f"{title}. {table.title}.").latex() for table in tables)
    return "\n\n".join([f"{LATEX_OPENING}\n{NEEDS}", *parts]) + "\n"
