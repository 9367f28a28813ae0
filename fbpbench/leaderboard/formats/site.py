"""Leaderboards as one HTML file that needs nothing else.

Every figure and test is worked out here. The page's script only sorts, filters and looks up.
"""

from collections.abc import Sequence
from itertools import combinations

from fbpbench.leaderboard import names, published
from fbpbench.leaderboard.boards import Board, Row, why_untested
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
        pair_data=pair_data,
    )
    return {FILE: text}


def pair_data(board: Board) -> dict[str, object]:
    """What the panel for two rows looks up. A pair's key is its two ranks, the smaller first."""
    planned = {}
    for entry in board.planned:
        text = f"{board.best.headings[entry.test.metric]} of #{entry.row.rank}: {entry.phrase}"
        if entry.p_holm is not None:
            text += f", with p {wording.p_value(entry.p_holm)} after Holm's adjustment"
        planned[" ".join(map(str, sorted((entry.row.rank, entry.against.rank))))] = text
    tests = {metric: pair_tests(board, metric) for metric in board.best.headings}
    return {"tests": tests, "planned": planned, "rows": list(map(_settings, board.rows))}


def pair_tests(board: Board, metric: str) -> dict[str, list[str]]:
    """For each pair: the higher score minus the lower, its interval, the corrected p and a remark.

    Below the top rows, a row is paired only with the best and with those of its planned tests.
    """
    pairs = set(combinations(range(1, min(PAIRED_ROWS, len(board.rows)) + 1), 2))
    pairs |= {(1, row.rank) for row in board.rows[1:]}
    planned = [(entry.row.rank, entry.against.rank) for entry in board.planned]
    pairs |= {(min(ranks), max(ranks)) for ranks in planned}
    tests = {}
    for a, b in sorted(pairs):
        runs = [board.rows[a - 1].result, board.rows[b - 1].result]
        higher, lower = sorted(runs, key=lambda run: -(run.metrics[metric]["mean"] or 0))
        test = paired(higher, lower, metric)
        texts = wording.signed(test.difference), wording.span(test.interval)
        tests[f"{a} {b}"] = [*texts, wording.p_value(test.p_corrected), _remark(test)]
    return tests


def _settings(row: Row) -> dict[str, object]:
    """The settings in the order to list them, and the options among them that the user chose."""
    result = row.result
    found = names.settings(result) | {"marks": (wording.marks(result) + row.marks).strip()}
    found["code"] = "earlier" if row.result.outdated else "today's"
    return {"settings": list(found.items()), "chosen": result.departures}


def _remark(test: Paired) -> str:
    if test.p_corrected is None:
        return f"no test: {why_untested(test)}"
    return "distinguished" if test.p_corrected < ALPHA else "not distinguished"
