"""Leaderboards as documents: markdown pages with an index, or LaTeX files to `\\input`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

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
        parts = [as_markdown(pages.preamble(board)), replace(ranking, items=()).markdown()]
        if figure := means_figure(board):
            found[f"{board.stem}.svg"] = figure
            parts.append(f"![Means and 95% intervals]({board.stem}.svg)")
        if ranking.items:
            parts += ["## Settings", bullets(ranking.items)]
        parts += map(Table.markdown, curves.tables(board))
        if figure := curves_figure(board):
            found[f"{board.stem}.curves.svg"] = figure
            parts.append(f"![Learning curves]({board.stem}.curves.svg)")
        parts += map(Table.markdown, others)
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
    rows: list[list[Cell]] = [
        [
            Styled(pages.title(board), link=f"{board.stem}.md"),
            board.best.record["fingerprint"][:8],
            str(len(board.rows)),
            board.rows[0].label,
            pages.preset(board.best),
            headline(board.best),
            "" if board.ceiling is None else f"{board.ceiling:.3f}",
        ]
        for board in boards
    ]
    lead = "Runs share a table only if their images, labels and splits agree. "
    lead += "The ceiling is the highest PCC that the noise in the ratings allows."
    headers = ["Table", "Fingerprint", "Runs", "Top row", "Preset", "Score", "Ceiling"]
    return [Table(lead, headers, rows).markdown("{}")]


def _page(title: str, parts: Iterable[str]) -> str:
    return "\n\n".join([MARKDOWN_OPENING, f"# {as_markdown(title)}", *parts]) + "\n"


def _latex(title: str, tables: Iterable[Table]) -> str:
    parts = (replace(table, title=f"{title}. {table.title}.").latex() for table in tables)
    return "\n\n".join([f"{LATEX_OPENING}\n{NEEDS}", *parts]) + "\n"
