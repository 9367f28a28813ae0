"""Plots of score against cost. Positions are in per cent, so that a plot fits any screen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fbpbench.leaderboard.boards import Board, Row
from fbpbench.leaderboard.formats.figures import Axis
from fbpbench.leaderboard.published import claims
from fbpbench.results.summary import figure, millions

_SECONDS = (
    "The seconds cover only the work that the cache lacked, on whatever machine made the run. A "
    "run that found its features or its pre-trained model in the cache looks cheaper than it is, "
    "so this is not a fair comparison of speed."
)
_PARAMETERS = (
    "The backbone's parameters do not depend on the cache or the machine, but they leave out the "
    "head, the augmenter and the size of the images."
)


@dataclass(frozen=True)
class Point:
    row: Row
    x: float
    y: float
    words: str
    labelled: bool


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    points: Sequence[Point]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    published: Sequence[tuple[float, str]]
    """The best first."""
    ceiling: float | None


def cost_plots(board: Board) -> list[Plot]:
    seconds = [row.result.record.get("seconds", 0) for row in board.rows]
    results = (row.result for row in board.rows)
    parameters = [0 if run.imported else run.record["backbone"]["parameters"] for run in results]
    plots = [
        _plot(board, "recorded seconds", seconds, _SECONDS, lambda cost: f"{cost:,.7g} s"),
        _plot(board, "parameters", parameters, _PARAMETERS, lambda cost: millions(round(cost))),
    ]
    return [plot for plot in plots if plot]


def _plot(
    board: Board, what: str, costs: Sequence[float], note: str, text: Callable[[float], str]
) -> Plot | None:
    metric = board.best.primary
    shown = [
        (row, cost, mean)
        for row, cost in zip(board.rows, costs, strict=True)
        if cost > 0 and (mean := row.result.metrics[metric]["mean"]) is not None
    ]
    if not shown:
        return None
    if left_out := len(board.rows) - len(shown):
        note += f" Rows left out, because they have no score or no {what}: {left_out}."
    claimed = [claim for claim in claims(board) if metric in claim.metrics]
    published = sorted(((float(c.metrics[metric]), c.method) for c in claimed), reverse=True)
    scores = [mean for *_, mean in shown] + [score for score, _ in published]
    axis = Axis.around(scores if board.ceiling is None else [*scores, board.ceiling])
    powers = [math.log10(cost) for _, cost, _ in shown]
    first, last = math.floor(min(powers)), math.floor(max(powers)) + 1

    def x(cost: float) -> float:
        return round(100 * (math.log10(cost) - first) / (last - first), 1)

    def y(score: float) -> float:
        return round(100 * (1 - axis.share(score)), 1)

    points: list[Point] = []
    labelled: list[Point] = []
    for row, cost, mean in shown:
        crowded = any(abs(x(cost) - p.x) < 6 and abs(y(mean) - p.y) < 4 for p in labelled)
        points.append(Point(row, x(cost), y(mean), f"{figure(mean)}, {text(cost)}", not crowded))
        if not crowded:
            labelled.append(points[-1])
    return Plot(
        f"{board.best.headings[metric]} against {what}",
        note,
        points,
        [(x(10**power), _round_number(power)) for power in range(first, last + 1)],
        [(y(tick), f"{tick:g}") for tick in axis.ticks],
        [(y(score), f"{method} {figure(score)}") for score, method in published],
        None if board.ceiling is None else y(board.ceiling),
    )


def _round_number(power: int) -> str:
    """Ten to a power, such as 0.1, 100 or 10 M."""
    thousands = max(0, min(3, power // 3))
    return f"{10 ** (power - 3 * thousands):g} {' kMG'[thousands]}".strip()
