"""Each image's score: the table's own, or the mean of its single ratings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fbpbench.api import Files, Problem
from fbpbench_datasets.folder.categories import numbers
from fbpbench_datasets.folder.checks import SURE
from fbpbench_datasets.folder.layouts import Listing, Votes
from fbpbench_datasets.ids import shown_name
from fbpbench_datasets.ratings import Floats

_FEWEST_VALUES = 8
_SHORT_SCALE = 10  # its widest range
_GAP = 2  # in widths of the range that the other values cover


@dataclass(frozen=True)
class Limits:
    """The values that are accepted as scores and as ratings."""

    low: float
    high: float
    declared: bool

    def fault(self, what: str, value: float) -> str | None:
        if self.low <= value <= self.high:
            return None
        span = f"{self.low:g} to {self.high:g}"
        hint = f"if it means that there is none, set dataset.missing={value:g}"
        if self.declared:
            return f"the {what} {value:g} is outside {span}; {hint}"
        return (
            f"the {what} {value:g} is far outside the others ({span}); {hint}; "
            "if it is right, set dataset.score_range"
        )


def limits(
    listings: Sequence[Listing], declared: tuple[float, float] | None, files: Files
) -> Limits:
    if declared:
        return Limits(*declared, declared=True)
    by_image: dict[object, list[Sequence[float]]] = defaultdict(list)
    for listing in listings:
        if listing.votes:
            by_image[listing.image].append(listing.votes.values)
        else:
            by_image[listing.image].append(numbers([listing.cells.get("score", "")]))
    given = [np.concatenate(parts) for parts in by_image.values()]
    low, high = usual_range(np.concatenate([[], *given]))
    if codes := likely_codes([values[(values >= low) & (values <= high)] for values in given]):
        listed = ",".join(f"{code:g}" for code in codes)
        files.ambiguous(
            f"The value {listed} does not fit the other ratings, and may be a code for a skipped "
            f"one. If it is, add --set dataset.missing={listed}. If it is a rating, declare the "
            "scale with --set dataset.score_range=LOWEST,HIGHEST."
        )
    return Limits(low, high, declared=False)


def usual_range(values: Floats) -> tuple[float, float]:
    """The range of the values, less the few that a wide gap parts from the rest.

    It starts as the middle half and takes in every value that is near enough. So a long tail is
    kept, but 35 among 1 to 5 is not, nor a code such as -999, however often it occurs.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _FEWEST_VALUES or len(distinct) < 3:
        return -inf, inf
    middles = [np.quantile(v, [0.25, 0.75], method="nearest") for v in (values, distinct)]
    low, high = min((m for m in middles if m[0] < m[1]), key=np.ptp, default=distinct[[0, -1]])
    while True:
        reach = _GAP * (high - low)
        near = distinct[(distinct >= low - reach) & (distinct <= high + reach)]
        if (near[0], near[-1]) == (low, high):
            break
        low, high = near[0], near[-1]

    def is_second_cluster(beyond: Floats) -> bool:
        return len(beyond) > 3 and float(beyond.sum()) > 0.1 * len(values)

    if is_second_cluster(counts[distinct < low]):
        low = distinct[0]
    if is_second_cluster(counts[distinct > high]):
        high = distinct[-1]
    return float(low), float(high)


def usable_ratings(
    listing: Listing, votes: Votes, allowed: Limits, problems: list[Problem]
) -> Floats:
    """The others become one problem, so that `skip_bad` drops those ratings and keeps the image."""
    values = np.asarray(votes.values)
    usable = (values >= allowed.low) & (values <= allowed.high)
    faults = [(row, f"the rating {cell!r} is not a number") for row, cell in votes.unreadable]
    for at in np.flatnonzero(~usable):
        faults.append((votes.rows[at], allowed.fault("rating", values[at]) or ""))
    name = shown_name(listing.name)
    if faults:
        row, reason = min(faults)
        if len(faults) > 1:
            reason += f" ({len(faults) - 1:,} more of its ratings are unusable)"
        problems.append(Problem("label", name, f"{listing.table} row {row}", reason))
    elif not len(values):
        problems.append(Problem("label", name, listing.place, "it has no rating"))
    return values[usable]


def pooled(ratings: Sequence[tuple[Path, Floats]]) -> dict[Path, Floats]:
    """The ratings of each image, which a table may list under several spellings."""
    parts = defaultdict(list)
    for image, values in ratings:
        parts[image].append(values)
    return {image: np.concatenate(values) for image, values in parts.items()}


def likely_codes(by_image: Sequence[Floats]) -> list[float]:
    """The values that may stand for a skipped rating, as -1, 9 and 0 do among 1 to 5.

    A true extreme goes to the images that the other raters find extreme too, but a code falls on
    any image. A value that stands apart from the scale is a code unless it shows the former. An end
    of the scale is a code only if it shows the latter.
    """
    values = np.concatenate([[], *by_image])
    distinct = np.unique(values)
    if len(values) < _FEWEST_VALUES or len(distinct) < 4:
        return []
    images = np.repeat(np.arange(len(by_image)), list(map(len, by_image)))

    def lead(value: float, over: float | None) -> float:
        side = np.sign(value - np.median(distinct))
        own, other = (_others_means(values, images, of, value) for of in (value, over))
        return _excess(side * own, side * other)

    apart = _standing_apart(values, are_ratings=len(values) > len(by_image))
    codes = [value for value in apart if lead(value, None) < SURE]
    if not codes and np.ptp(distinct) <= _SHORT_SCALE and not (distinct % 1).any():
        ends = distinct[[0, 1]], distinct[[-1, -2]]
        codes = [float(end) for end, beside in ends if lead(end, beside) < -SURE]
    return codes


def _standing_apart(values: Floats, are_ratings: bool) -> list[float]:
    """Whole numbers beyond a gap from a short scale, a lone negative one, and a 0 below a scale of
    5, 7 or 9 points. Scores are fewer than ratings, so they leave gaps by chance."""
    distinct, counts = np.unique(values, return_counts=True)
    runs = np.split(np.arange(len(distinct)), np.flatnonzero(np.diff(distinct) > 1) + 1)
    run = max(runs, key=lambda places: counts[places].sum())
    low, high = distinct[run[[0, -1]]]
    apart = (distinct < 0) & (distinct[1] >= 0) & (distinct[-1] > 3)
    if 2 <= high - low <= _SHORT_SCALE and counts[run].sum() > len(values) / 2:
        gaps = np.maximum(low - distinct, distinct - high)
        if are_ratings:
            apart |= (gaps > 2) | ((gaps > 1) & (counts > 2))
            apart |= (distinct == 0) & (low == 0) & (high in (5, 7, 9))
        elif high <= 7:
            apart |= (gaps > 2) & (counts > 1)
    return [float(value) for value in distinct[apart] if value.is_integer()]


def _others_means(
    values: Floats, images: NDArray[np.intp], of: float | None, code: float
) -> Floats:
    """For each rating `of` a value, or of any, the mean of its image's other ratings but `code`."""
    counted = values != code
    chosen = counted if of is None else values == of
    own, at = counted[chosen], images[chosen]
    totals = np.bincount(images, values * counted)[at] - values[chosen] * own
    sizes = np.bincount(images, counted)[at] - own
    return np.asarray(totals[sizes > 0] / sizes[sizes > 0], float)


def _excess(first: Floats, second: Floats) -> float:
    """By how many standard errors the first mean is above the second."""
    if not (len(first) and len(second) and (spread := np.concatenate([first, second]).std())):
        return 0
    return float(
        (first.mean() - second.mean()) / spread / (1 / len(first) + 1 / len(second)) ** 0.5
    )
