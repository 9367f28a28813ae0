"""Signs in the data that a table means something else than it seems to.

No list of names can cover what people call their columns and codes, so these look at the values.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import isnan

import numpy as np
from numpy.typing import NDArray

from fbpbench_datasets.folder.layouts import header_shape, parse_rating
from fbpbench_datasets.ratings import Floats

Rows = Sequence[Sequence[str]]

_SURE = 3  # standard errors
_FEWEST = 8  # values, or images, to judge by
_SHORT_SCALE = 10  # its widest range
_SAME_TRAIT = 0.7  # groups of raters agree with each other at least this share as well as within


def likely_codes(by_image: Sequence[Floats]) -> list[float]:
    """The values that may stand for a skipped rating, as -1, 9 and 0 do among 1 to 5.

    A true extreme goes to the images that the other raters find extreme too, but a code falls on
    any image. A value that stands apart from the scale is a code unless it shows the former. An end
    of the scale is a code only if it shows the latter.
    """
    values = np.concatenate([[], *by_image])
    distinct = np.unique(values)
    if len(values) < _FEWEST or len(distinct) < 4:
        return []
    images = np.repeat(np.arange(len(by_image)), list(map(len, by_image)))

    def lead(value: float, over: float | None) -> float:
        side = np.sign(value - np.median(distinct))
        own, other = (_others_means(values, images, of, value) for of in (value, over))
        return _excess(side * own, side * other)

    apart = _standing_apart(values, are_ratings=len(values) > len(by_image))
    codes = [value for value in apart if lead(value, None) < _SURE]
    if not codes and np.ptp(distinct) <= _SHORT_SCALE and not (distinct % 1).any():
        ends = distinct[[0, 1]], distinct[[-1, -2]]
        codes = [float(end) for end, beside in ends if lead(end, beside) < -_SURE]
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
    return totals[sizes > 0] / sizes[sizes > 0]


def _excess(first: Floats, second: Floats) -> float:
    """By how many standard errors the first mean is above the second."""
    if not (len(first) and len(second) and (spread := np.concatenate([first, second]).std())):
        return 0
    return float(
        (first.mean() - second.mean()) / spread / (1 / len(first) + 1 / len(second)) ** 0.5
    )


def condition_column(groups: Iterable[Rows], places: Iterable[int]) -> int | None:
    """The column that tells apart the rows of a group, with the same few values in every group."""
    repeated = [rows for rows in groups if len(rows) > 1]
    found = {}
    for place in places if repeated else ():
        each = [{cells[place] for cells in rows} for rows in repeated]
        n_values = len(set().union(*each))
        recur = n_values <= min(3 * max(map(len, each)), sum(map(len, each)) / 3)
        if recur and sum(len(values) > 1 for values in each) >= 0.9 * len(each):
            found[place] = n_values
    return min(found, key=found.__getitem__, default=None)


def are_unlike(by_image: Iterable[Iterable[tuple[str, str]]]) -> bool:
    """Whether groups of raters rated different things, which shows when each half of a group
    agrees with its other half far better than with another group. Each rating comes after the
    name of its group."""
    halves: dict[str, dict[int, list[float]]] = defaultdict(dict)
    for image, ratings in enumerate(by_image):
        groups = defaultdict(list)
        for group, cell in ratings:
            groups[group] += numbers([cell])
        for group, given in groups.items():
            if len(given) > 1:
                halves[group][image] = [np.mean(given[::2]), np.mean(given[1::2])]
    first, *others = sorted(halves.values(), key=len, reverse=True) or [{}]
    for other in others:
        means = np.array([first[image] + other[image] for image in first if image in other])
        if len(means) >= _FEWEST and means.std(0).all():
            r = np.corrcoef(means.T).clip(-0.99, 0.99)
            within, between = (max(r[0, 1], 0) * max(r[2, 3], 0)) ** 0.5, r[:2, 2:].mean()
            excess = (np.arctanh(within) - np.arctanh(between)) * len(means) ** 0.5
            if between < _SAME_TRAIT * within and excess > _SURE:
                return True
    return False


def odd_columns(headers: Mapping[int, str], rows: Rows) -> list[int]:
    """Among columns that should be one rater's each, those whose values are on another scale, or
    whose headers are outside a numbered series."""
    given = {place: np.array(numbers(cells[place] for cells in rows)) for place in headers}
    given = {place: values for place, values in given.items() if len(values) >= _FEWEST}
    odd = []
    if len(given) > 1:
        middle = np.median(np.concatenate(list(given.values())))
        usual = sorted(given.values(), key=lambda values: abs(values.mean() - middle))
        scale = np.concatenate(usual[: (len(usual) + 1) // 2])
        margin = max(1, np.ptp(scale) / 4)
        low, high = scale.min() - margin, scale.max() + margin
        in_steps = 2 * sum(not (values % 1).any() for values in usual) >= len(usual)
        for place, values in given.items():
            if np.mean((values < low) | (values > high) | (in_steps & (values % 0.5 > 0))) > 0.5:
                odd.append(place)
    shapes = {place: header_shape(header) for place, header in headers.items()}
    for series, count in Counter(shapes.values()).most_common(1):
        if not odd and "0" in series and count >= max(2, len(shapes) / 3):
            # `rating` begins the series `rating 2`, `rating 3`.
            odd = [place for place, shape in shapes.items() if not series.startswith(shape)]
    return odd


def numbers(cells: Iterable[str]) -> list[float]:
    return [n for cell in cells if (n := parse_rating(cell)) is not None and not isnan(n)]
