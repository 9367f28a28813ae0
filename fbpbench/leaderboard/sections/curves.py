"""Learning curves: a method's score against the share of the training part that it was given."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.figures import Axis
from fbpbench.leaderboard.names import distinct_names, short_name
from fbpbench.leaderboard.sections import pages
from fbpbench.results.result import Result
from fbpbench.results.significance import interval
from fbpbench.results.summary import mean_and_sd
from fbpbench.storage.files import digest
from fbpbench.templates import render

_LEFT, _WIDTH, _TOP, _HEIGHT = 70, 560, 40, 300
_COLOURS = ("#2166ac", "#e08214", "#1a7f37", "#b2182b", "#762a83", "#59636e")


@dataclass(frozen=True)
class Curve:
    name: str
    results: Sequence[Result]
    """From the smallest share to the largest."""


def _curves(board: Board) -> list[Curve]:
    """The methods that were run with more than one share."""
    methods = defaultdict(list)
    for result in (row.result for row in board.rows if row.result.origin != "cross-dataset"):
        options = {**_whole(result).config, "made_from": len(result.sources)}
        methods[digest(options, result.record["data"]["images"])].append(result)
    found = [
        sorted(results, key=lambda result: result.train_fraction)
        for results in methods.values()
        if len({result.train_fraction for result in results}) == len(results) > 1
    ]
    largest = [_whole(results[-1]) for results in found]
    names = distinct_names(largest, list(map(short_name, largest)))
    return [Curve(*pair) for pair in zip(names, found, strict=True)]


def tables(board: Board) -> list[pages.Table]:
    """One table, or none if the board has no curve."""
    if not (found := _curves(board)):
        return []
    metric, sizes = board.best.primary, _sizes(found)
    rows = []
    for curve in found:
        scores = {result.train_fraction: mean_and_sd(result, metric) for result in curve.results}
        preset = pages.preset(_whole(curve.results[-1]))
        rows.append([curve.name, preset, *(scores.get(share, "") for share in sizes)])
    headers = [f"{_percent(share)} ({size:,} images)" for share, size in sizes.items()]
    note = (
        f"{board.best.headings[metric]} by the share of the training part that was used. The test "
        "images are the same in every column, and a larger share contains every smaller one."
    )
    return [pages.Table("Learning curves", ["Method", "Preset", *headers], rows, note)]


def figure(board: Board, mark: str) -> str | None:
    """None if the board has no curve with a defined score."""
    found = _curves(board)
    metric, sizes = board.best.primary, _sizes(found)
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
        return f"{_LEFT + 20 + (_WIDTH - 40) * math.log(share / least, most / least):.1f}"

    def y(value: float) -> str:
        return f"{_TOP + _HEIGHT * (1 - axis.share(value)):.1f}"

    return render(
        "curves.svg",
        mark=mark,
        title=f"{pages.title(board)}. {board.best.headings[metric]} with its 95% interval",
        lines=[
            ("".join(filter(str.isprintable, curve.name)), line)
            for curve, line in zip(found, points, strict=True)
        ],
        colours=_COLOURS,
        shares={share: (_percent(share), size) for share, size in sizes.items()},
        ticks=axis.ticks,
        x=x,
        y=y,
    )


def _whole(result: Result) -> Result:
    """The result without its share, for naming and matching it."""
    record, config = result.record.copy(), result.config.copy()
    config.pop("train_fraction", None)
    record["config"] = config
    return replace(result, record=record)


def _sizes(found: Sequence[Curve]) -> dict[float, int]:
    """For each share, its mean number of images over the splits."""
    results = (result for curve in found for result in curve.results)
    sizes = {
        r.train_fraction: round(fmean(s["n_train"] + s.get("n_held_out", 0) for s in r.splits))
        for r in results
    }
    return dict(sorted(sizes.items()))


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
