"""Leaderboards as CSV: a row for each run, with a number in each cell."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fbpbench.leaderboard.boards import Board, Planned, Row
from fbpbench.leaderboard.sections import pages
from fbpbench.results import wording
from fbpbench.results.schema import DISTRIBUTION_METRICS
from fbpbench.results.statistics import subgroups
from fbpbench.results.statistics.significance import Paired
from fbpbench.storage.csvtext import csv_text

OPENING = "rank,run,method,preset,departures,"


def files(boards: Sequence[Board]) -> dict[str, str]:
    found = {}
    for board in boards:
        cells = rows(board)
        found[f"{board.stem}.csv"] = csv_text([cells[0], *(row.values() for row in cells)])
    return found


def rows(board: Board) -> list[dict[str, Any]]:
    planned = {(entry.row.rank, entry.role): entry for entry in board.planned}
    cells = (_cells(*pair, planned) for pair in zip(board.rows, _methods(board), strict=True))
    return [{key: _rounded(value) for key, value in row.items()} for row in cells]


def _methods(board: Board) -> list[str]:
    """Scripts look rows up by this column, so it has the plugins' names as they are typed."""
    typed = [(wording.label(row.result), wording.setting(row.result)) for row in board.rows]
    uses, found = Counter(typed), []
    for row, (label, setting) in zip(board.rows, typed, strict=True):
        run = f" (run {row.result.id[-8:]})" if uses[label, setting] > 1 else ""
        found.append(label + run + row.marks)
    return found


def _cells(row: Row, method: str, planned: dict[tuple[int, str], Planned]) -> dict[str, Any]:
    result, group = row.result, subgroups.worst(row.result)
    er, ep = pages.expansion(result) or (None, None)
    cells = {
        "rank": row.rank,
        "run": result.id,
        "method": method,
        "preset": wording.preset(result),
        "departures": "; ".join(wording.departures(result)),
        "seeds": result.config["seeds"],
        "trained_on": result.record["backbone"]["trained_on"],
        "parameters": result.record["backbone"]["parameters"],
        **{f"{m}_{key}": v for m in result.headings for key, v in result.metrics[m].items()},
        f"validation_{result.primary}": pages.validation(result),
        "worst_subgroup": group and group.value,
        f"worst_subgroup_{subgroups.metric_of(result)}": group and group.score,
        "er": er,
        "ep": ep,
        **_test("best", row.against_best),
    }
    for name, role in (("twin", "no augmenter"), ("baseline", "baseline")):
        cells |= _planned(name, planned.get((row.rank, role)))
    caveat = "; ".join(result.validation_caveats) or None
    cells |= {"validation_caveat": caveat, "short_name": row.label}
    cells |= _planned("control", planned.get((row.rank, "control")))
    scores = result.distribution
    cells |= {f"{m}_mean": scores and scores[m]["mean"] for m in DISTRIBUTION_METRICS}
    cells |= {
        f"cost_{key}": row.result.cost and row.result.cost[key] for key in ("seconds", "hardware")
    }
    return cells | {"outdated": row.result.outdated, "command": row.result.command}


def _planned(name: str, entry: Planned | None) -> dict[str, Any]:
    cells = {name: entry and entry.against.result.id, **_test(name, entry.test if entry else None)}
    return cells | {f"{name}_{key}": entry and getattr(entry, key) for key in ("p_holm", "verdict")}


def _test(name: str, test: Paired | None) -> dict[str, Any]:
    low, high = (test and test.interval) or (None, None)
    values = {
        key: test and getattr(test, key) for key in ("difference", "p", "p_corrected", "why_not")
    }
    return {f"{name}_{key}": value for key, value in (values | {"low": low, "high": high}).items()}


def _rounded(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) else value
