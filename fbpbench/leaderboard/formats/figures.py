"""A board's figures. Templates, unlike a plotting library, give the same bytes on every machine,
which `--check` needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fbpbench.leaderboard.boards import Board, Row
from fbpbench.leaderboard.published import ranked_figures
from fbpbench.leaderboard.sections import curves, pages
from fbpbench.results.statistics.significance import interval
from fbpbench.results.wording import figure, marks, millions
from fbpbench.templates import render

MARK = "Written by fbpbench leaderboard; edits are lost"
_LEFT, _WIDTH, _TOP, _LINE = 400, 380, 44, 20
_MOST_ROWS, _LONGEST_NAME = 40, 52
_SECONDS = "The time is that of the whole run from an empty cache, on the run's own hardware."
_PARAMETERS = (
    "The backbone's parameters do not depend on the cache or the machine, but they leave out the "
    "head, the augmenter and the size of the images."
)


@dataclass(frozen=True)
class Axis:
    """From one round number to another, in steps."""

    step: float
    first: int
    last: int

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        """For correlations and accuracies, which lie between -1 and 1."""
        low, high = max(-1, min(values)), min(1, max(values))
        step = next(s for s in (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5) if high - low <= 8 * s)
        first, last = math.floor(low / step - 1e-6), math.ceil(high / step + 1e-6)
        return cls(step, max(first, round(-1 / step)), min(last, round(1 / step)))

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return max(0, min(1, (value / self.step - self.first) / (self.last - self.first)))

    @property
    def ticks(self) -> list[float]:
        return [n * self.step for n in range(self.first, self.last + 1)]


@dataclass(frozen=True)
class _Line:
    name: str
    mean: float
    span: Sequence[float] = ()
    preset: str = ""


def means_figure(board: Board) -> str | None:
    """None if no row's primary metric is defined."""
    metric = board.best.primary
    measured = [
        _Line(
            f"#{row.rank} {_shortened(row.name, marks(row.result))}{row.marks}",
            mean,
            interval(row.result, metric) or (),
            pages.preset(row.result),
        )
        for row in board.rows[:_MOST_ROWS]
        if (mean := row.result.metrics[metric]["mean"]) is not None
    ]
    if not measured:
        return None
    claimed = ranked_figures(board)
    others = [_Line(row.method, float(row.metrics[metric])) for row in claimed]
    values = [value for line in (*measured, *others) for value in (line.mean, *line.span)]
    axis = Axis.around(values if board.ceiling is None else [*values, board.ceiling])
    title = pages.title(board)
    if len(board.rows) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS} of {len(board.rows):,} rows)"
    lines = len(measured) + (len(others) + 2 if others else 0)
    return render(
        "means.svg",
        mark=MARK,
        title=title,
        x=lambda value: f"{_LEFT + _WIDTH * axis.share(value):.1f}",
        y=lambda line: _TOP + _LINE * line,
        measured=measured,
        published=others,
        like_for_like=not any(row.caveat for row in claimed),
        ceiling=board.ceiling,
        ticks=axis.ticks,
        bottom=_TOP + _LINE * lines + 12,
        caption=f"{board.best.headings[metric]}: mean and 95% interval over {_covered(board)}",
    )


def _covered(board: Board) -> str:
    if board.best.origin == "cross-dataset":
        return "test images"
    if all(row.result.record.get("blocks") for row in board.rows):
        return "test images and seeds"
    return "folds, corrected" if board.over_folds else "seeds"


def _shortened(name: str, kept: str) -> str:
    """The middle is left out, since the end is what tells namesakes apart. `kept` stays."""
    name, half = "".join(filter(str.isprintable, name.replace(kept, ""))), _LONGEST_NAME // 2
    return (name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}") + kept


def curves_figure(board: Board) -> str | None:
    """None if the board has no curve with a defined score."""
    found = curves.of(board)
    metric, sizes = board.best.primary, curves.sizes(found)
    points = [
        [
            (result.train_fraction, mean, interval(result, metric) or ())
            for result in curve.results
            if (mean := result.metrics[metric]["mean"]) is not None
        ]
        for curve in found
    ]
    if not (values := [v for line in points for _, mean, span in line for v in (mean, *span)]):
        return None
    axis, least, most = Axis.around(values), min(sizes), max(sizes)

    def x(share: float) -> str:
        return f"{90 + 520 * math.log(share / least, most / least):.1f}"

    def y(value: float) -> str:
        return f"{40 + 300 * (1 - axis.share(value)):.1f}"

    return render(
        "curves.svg",
        mark=MARK,
        title=f"{pages.title(board)}. {board.best.headings[metric]} with its 95% interval",
        lines=[
            ("".join(filter(str.isprintable, curve.name)), line)
            for curve, line in zip(found, points, strict=True)
        ],
        shares={share: (curves.percent(share), size) for share, size in sizes.items()},
        ticks=axis.ticks,
        x=x,
        y=y,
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
    """A score against a cost. Positions are in per cent, so that it fits any screen."""

    title: str
    note: str
    points: Sequence[Point]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    published: Sequence[tuple[float, str]]
    """The best first."""
    ceiling: float | None


def cost_plots(board: Board) -> list[Plot]:
    seconds = [row.result.cost["seconds"] if row.result.cost else 0 for row in board.rows]
    results = (row.result for row in board.rows)
    parameters = [0 if run.imported else run.record["backbone"]["parameters"] for run in results]
    plots = [
        _plot(board, "time in seconds", seconds, _SECONDS, pages.duration),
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
    published = [(float(row.metrics[metric]), row.method) for row in ranked_figures(board)]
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
