"""A board's means and intervals as SVG. A template, unlike a plotting library, gives the same
bytes on every machine, which `--check` needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.published import claims
from fbpbench.leaderboard.sections import pages
from fbpbench.results.significance import interval
from fbpbench.results.summary import marks
from fbpbench.templates import render

_LEFT, _WIDTH, _TOP, _LINE = 400, 380, 44, 20
_MOST_ROWS, _LONGEST_NAME = 40, 52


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


def means_figure(board: Board, mark: str) -> str | None:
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
    claimed = [claim for claim in claims(board) if metric in claim.metrics]
    others = [_Line(claim.method, float(claim.metrics[metric])) for claim in claimed]
    others.sort(key=lambda line: -line.mean)
    values = [value for line in (*measured, *others) for value in (line.mean, *line.span)]
    axis = Axis.around(values if board.ceiling is None else [*values, board.ceiling])
    title = pages.title(board)
    if len(board.rows) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS} of {len(board.rows):,} rows)"
    lines = len(measured) + (len(others) + 2 if others else 0)
    return render(
        "means.svg",
        mark=mark,
        title=title,
        x=lambda value: f"{_LEFT + _WIDTH * axis.share(value):.1f}",
        y=lambda line: _TOP + _LINE * line,
        measured=measured,
        published=others,
        like_for_like=not any(claim.caveat for claim in claimed),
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
