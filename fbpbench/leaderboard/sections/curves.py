"""Learning curves: a method's score against the share of the training part that it was given."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fbpbench.leaderboard.boards import Board
from fbpbench.leaderboard.formats.table import Table
from fbpbench.leaderboard.names import distinct_names, short_name
from fbpbench.leaderboard.sections import pages
from fbpbench.results.result import Result
from fbpbench.results.wording import mean_and_sd
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Curve:
    name: str
    results: Sequence[Result]
    """From the smallest share to the largest."""


def of(board: Board) -> list[Curve]:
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


def tables(board: Board) -> list[Table]:
    """One table, or none if the board has no curve."""
    if not (found := of(board)):
        return []
    metric, images = board.best.primary, sizes(found)
    rows = []
    for curve in found:
        scores = {result.train_fraction: mean_and_sd(result, metric) for result in curve.results}
        preset = pages.preset(_whole(curve.results[-1]))
        rows.append([curve.name, preset, *(scores.get(share, "") for share in images)])
    headers = [f"{percent(share)} ({size:,} images)" for share, size in images.items()]
    note = (
        f"{board.best.headings[metric]} by the share of the training part that was used. The test "
        "images are the same in every column, and a larger share contains every smaller one."
    )
    return [Table("Learning curves", ["Method", "Preset", *headers], rows, [note])]


def _whole(result: Result) -> Result:
    """The result without its share, for naming and matching it."""
    record, config = result.record.copy(), result.config.copy()
    config.pop("train_fraction", None)
    record["config"] = config
    return replace(result, record=record)


def sizes(found: Sequence[Curve]) -> dict[float, int]:
    """For each share, its mean number of images over the splits."""
    results = (result for curve in found for result in curve.results)
    images = {
        r.train_fraction: round(fmean(s["n_train"] + s.get("n_held_out", 0) for s in r.splits))
        for r in results
    }
    return dict(sorted(images.items()))


def percent(share: float) -> str:
    return f"{100 * share:g}%"
