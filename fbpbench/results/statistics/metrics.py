"""The metrics. Shapes: N images, R weightings.

Each takes a weight for every image. A plain score gives all images the same weight. A bootstrap
resample is a row of other weights, so one matrix product scores thousands of resamples.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fbpbench.api import Sample, Scale
from fbpbench.results.schema import Metrics

Array = NDArray[np.float64]
_FLOOR = 1e-7  # keeps KL finite where a head rules out a rating that someone gave


def weighted(metric: str, predicted: Array, rated: Array, weights: Array) -> Array:
    """The metric (R,) under each row of weights (R, N), which add up to one.

    Classes are given as their numbers. A correlation with constant values is NaN.
    """
    if metric == "mae":
        return np.asarray(weights @ abs(predicted - rated))
    if metric == "rmse":
        return np.asarray(np.sqrt(weights @ (predicted - rated) ** 2))
    if metric == "pcc":
        return _correlation(predicted, rated, weights)
    if metric == "srcc":
        return _correlation(_ranks(predicted, weights), _ranks(rated, weights), weights)
    if metric == "accuracy":
        return np.asarray(weights @ (predicted == rated))
    if metric == "balanced_accuracy":  # the mean recall of the classes that are rated
        are = rated[:, None] == np.unique(rated)
        hits, sizes = weights @ (are & (predicted == rated)[:, None]), weights @ are
        return np.asarray((hits / np.maximum(sizes, 1e-12)).sum(1) / (sizes > 0).sum(1))
    return _macro_f1(predicted, rated, weights, of_averages=metric == "macro_f1_pr")


def _correlation(x: Array, y: Array, weights: Array) -> Array:
    x, y = (values - (weights * values).sum(1, keepdims=True) for values in (x, y))
    xy, xx, yy = ((weights * first * second).sum(1) for first, second in ((x, y), (x, x), (y, y)))
    varies = (xx > 1e-20) & (yy > 1e-20)
    return np.asarray(np.divide(xy, np.sqrt(xx * yy), out=np.full(len(xy), np.nan), where=varies))


def _ranks(values: Array, weights: Array) -> Array:
    """Mid-ranks (R, N) among the weighted images."""
    order = values.argsort()
    below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
    first, last = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    return np.asarray((below[:, first] + below[:, last]) / 2)


def _macro_f1(predicted: Array, rated: Array, weights: Array, of_averages: bool) -> Array:
    """The mean of each class's F1, or with `of_averages` the harmonic mean of macro precision and
    macro recall (FBP-GAN's Eq. 7). Both cover the classes that are rated or predicted."""
    classes = np.union1d(predicted, rated)
    said, are = predicted[:, None] == classes, rated[:, None] == classes
    hits, n_said, n_are = weights @ (said & are), weights @ said, weights @ are

    def macro(tops: Array, bottoms: Array) -> Array:
        shares = np.divide(tops, bottoms, out=np.zeros_like(tops), where=bottoms > 0)
        return np.asarray(shares.sum(1) / (n_said + n_are > 0).sum(1))

    if not of_averages:
        return macro(2 * hits, n_said + n_are)
    precision, recall = macro(hits, n_said), macro(hits, n_are)
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def distances(predicted: Array, rated: Array) -> Metrics:
    """Each measure between rows (N, K), averaged over the images."""
    from scipy.special import rel_entr  # slow to import

    found = {
        "kl": rel_entr(rated, predicted.clip(_FLOOR)).sum(1),
        "chebyshev": abs(rated - predicted).max(1),
        "intersection": np.minimum(rated, predicted).sum(1),
    }
    return {name: round(float(values.mean()), 7) for name, values in found.items()}


def score_distribution(
    predicted: Array, trained: Scale, test: Sequence[Sample], scale: Scale
) -> Metrics | None:
    """None without histograms. The scale that was `trained` on may lack the outer ratings."""
    if any(sample.histogram is None for sample in test):
        return None
    whole = np.zeros((len(test), len(scale.ratings)))
    whole[:, [scale.ratings.index(rating) for rating in trained.ratings]] = predicted
    return distances(whole, np.array([sample.histogram for sample in test], float))


def recalls(confusion: Sequence[Sequence[int]]) -> dict[int, float]:
    """For each class that is rated, the share of its images that were predicted to be in it."""
    return {number: row[number] / sum(row) for number, row in enumerate(confusion) if sum(row)}
