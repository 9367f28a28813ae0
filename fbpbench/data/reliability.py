"""How well the raters agree, and how far their noise limits any method's PCC.

Every figure treats an image's ratings as a random sample from a pool of raters, so none needs to
know who gave which rating, and images may have different numbers of ratings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fbpbench.api import Data

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_MOST_HALVINGS, _HALVING_BUDGET = 25, 500_000  # a large study needs only one halving to be steady
_MOST_VOTES = 99  # shares that were rounded to two decimals would pass for 100 votes


@dataclass(frozen=True)
class Reliability:
    n_raters: int | None
    """None if the data does not say who gave the ratings."""
    n_ratings: int
    icc: float | None = None
    """ICC(1,1) of Shrout and Fleiss (1979): the reliability of one rating."""
    icc_mean: float | None = None
    """ICC(1,k): the reliability of an image's mean rating."""
    split_half: float | None = None
    """The correlation between random halves of each image's ratings, with the Spearman-Brown
    correction."""
    ceiling: float | None = None
    """The PCC that a method would reach if it knew each image's mean over endless raters."""


def reliability(data: Data) -> Reliability | None:
    """Of the usable samples. None if the dataset has neither single ratings nor vote counts."""
    if data.ratings is None:
        groups, n_raters = _from_histograms(data), None
    else:
        by_id, n_raters = data.ratings.values, data.ratings.n_raters
        groups = [by_id[sample.id] for sample in data.samples if len(by_id.get(sample.id, ()))]
    return measure(groups, n_raters) if groups else None


def measure(groups: Sequence[Sequence[float] | Floats], n_raters: int | None) -> Reliability:
    """`groups` has the ratings of each image."""
    counts = np.array([len(group) for group in groups])
    values = np.concatenate([np.sort(group) for group in groups], dtype=float)
    image = np.repeat(np.arange(len(counts)), counts)
    means = np.bincount(image, values) / counts
    repeated = counts > 1
    if repeated.sum() < 2 or np.ptp(means) == 0:
        return Reliability(n_raters, len(values))

    # One-way analysis of variance. k is the effective number of ratings of an image.
    squares = np.bincount(image, (values - means[image]) ** 2)
    n, total = len(counts), len(values)
    within = squares.sum() / (total - n)
    between = (counts * (means - values.mean()) ** 2).sum() / (n - 1)
    k = (total - (counts**2).sum() / total) / (n - 1)
    # The noise in an image's mean is its ratings' variance over their number.
    variances = np.where(repeated, squares / np.maximum(counts - 1, 1), within)
    noise = (variances / counts).mean()
    return Reliability(
        n_raters,
        total,
        icc=_rounded((between - within) / (between + (k - 1) * within)),
        icc_mean=_rounded(1 - within / between),
        split_half=_split_half(values[repeated[image]], counts[repeated]),
        ceiling=_rounded(np.sqrt(max(0, 1 - noise / means.var(ddof=1)))),
    )


def _split_half(values: Floats, counts: Integers) -> float | None:
    image = np.repeat(np.arange(len(counts)), counts)
    place = np.arange(len(values)) - (counts.cumsum() - counts)[image]
    half = 2 * image + place % 2
    random = np.random.RandomState(0)  # the one generator that NumPy never changes
    correlations = []
    for _ in range(min(_MOST_HALVINGS, 1 + _HALVING_BUDGET // len(values))):
        shuffled = values[np.argsort(image + random.rand(len(values)), kind="stable")]
        halves = (np.bincount(half, shuffled) / np.bincount(half)).reshape(-1, 2).T
        if np.ptp(halves, axis=1).all():
            correlations.append(np.asarray(np.corrcoef(halves))[0, 1])
    if not correlations or (mean := np.mean(correlations)) <= -1:
        return None
    return _rounded(2 * mean / (1 + mean))


def _from_histograms(data: Data) -> list[Sequence[float] | Floats]:
    """The ratings, if the shares show that every image had the same number of raters."""
    if not data.samples or any(sample.histogram is None for sample in data.samples):
        return []
    shares = np.array([sample.histogram for sample in data.samples])
    for n in range(2, _MOST_VOTES + 1):
        counts = (shares * n).round().astype(int)
        if np.allclose(shares * n, counts, atol=1e-3) and (counts.sum(1) == n).all():
            # Images with 3 and with 4 raters would pass for 12, but none would need all twelve.
            if (np.gcd.reduce(counts, axis=1) == 1).mean() < 0.5:
                return []
            return [np.repeat(data.scale.ratings, row).tolist() for row in counts]
    return []


def describe(found: Reliability) -> str:
    text = f"Ratings: {found.n_ratings:,}"
    if found.n_raters is not None:
        text += f" from {found.n_raters:,} raters"
    if found.ceiling is None:
        return f"{text}. Their agreement cannot be measured without images rated more than once."
    text += f". ICC {found.icc:.3f} for one rating and {found.icc_mean:.3f} for an image's mean"
    if found.split_half is not None:
        text += f"; split-half reliability {found.split_half:.3f}"
    return f"{text}. Rater noise caps PCC at about {found.ceiling:.3f}."


def _rounded(value: float | np.floating) -> float:
    return round(float(value), 6)
