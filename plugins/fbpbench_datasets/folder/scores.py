"""Each image's score: the table's own, or the mean of its single ratings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from fbpbench.api import Files, Problem
from fbpbench_datasets.folder.ambiguity import likely_codes, numbers
from fbpbench_datasets.folder.layouts import Listing, Votes
from fbpbench_datasets.ids import shown_name
from fbpbench_datasets.ratings import Floats

_FEWEST_VALUES = 8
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
        return len(beyond) > 3 and beyond.sum() > 0.1 * len(values)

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
