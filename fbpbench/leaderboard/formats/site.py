"""Leaderboards as one HTML file that needs nothing else.

Every figure and test is worked out here. The page's script only sorts, filters and looks up.
"""

from collections.abc import Sequence
from itertools import combinations

from fbpbench.leaderboard import published
from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats import figures
from fbpbench.leaderboard.sections import curves, pages, transfer
from fbpbench.results import wording
from fbpbench.results.schema import LOWER_IS_BETTER
from fbpbench.results.statistics.significance import ALPHA, Paired, paired
from fbpbench.templates import render

OPENING = f"<!doctype html><!-- {figures.MARK} -->"
FILE = "index.html"
PAIRED_ROWS = 40
"""All pairs of so many top rows have a test. A thousand rows would have half a million pairs."""


def files(boards: Sequence[Board]) -> dict[str, str]:
    text = render(
        "site/index.html",
        mark=figures.MARK,
        boards=boards,
        pages=pages,
        curves=curves,
        transfer=transfer,
        summary=wording,
        lower_is_better=LOWER_IS_BETTER,
        paired_rows=PAIRED_ROWS,
        figures=figures,
        published=published,
        pair_tests=pair_tests,
    )
    return {FILE: text}


def pair_tests(board: Board) -> dict[str, list[str]]:
    """By "A B", two ranks with A < B: A minus B, its interval, the corrected p and a remark.

    Below the top rows, a row is paired only with the best and with those of its planned tests.
    """
    pairs = set(combinations(range(1, min(PAIRED_ROWS, len(board.rows)) + 1), 2))
    pairs |= {(1, row.rank) for row in board.rows[1:]}
    planned = [(entry.row.rank, entry.against.rank) for entry in board.planned]
    pairs |= {(min(ranks), max(ranks)) for ranks in planned}
    tests = {}
    for a, b in sorted(pairs):
        test = paired(board.rows[a - 1].result, board.rows[b - 1].result, board.best.primary)
        texts = wording.signed(test.difference), wording.span(test.interval)
        tests[f"{a} {b}"] = [*texts, wording.p_value(test.p_corrected), _remark(test)]
    return tests


def _remark(test: Paired) -> str:
    if test.p_corrected is None:
        return f"no test: {test.why_not or test.why_no_verdict}"
    return "distinguished" if test.p_corrected < ALPHA else "not distinguished"
