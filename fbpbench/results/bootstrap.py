"""A paired bootstrap over test images and seeds. Shapes: R resamples, N images, S seeds.

A resample is a row of weights, so that one matrix product scores thousands of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fbpbench.results.significance import ALPHA

RESAMPLES, _AT_ONCE = 2000, 100

Array = NDArray[np.float64]


@dataclass(frozen=True)
class TestPart:
    """One fold. Classes are given as their numbers."""

    rated: Array  # (N,)
    groups: Sequence[str]  # copies of an image, and one person's images, are drawn together
    a: Array  # (S, N)
    b: Array


@dataclass(frozen=True)
class Bootstrap:
    resamples: int
    interval: tuple[float, float] | None = None
    p: float | None = None
    why_not: str | None = None


def bootstrap(parts: Sequence[TestPart], metric: str) -> Bootstrap:
    random = np.random.RandomState(0)
    drawn = np.concatenate(
        [_differences(parts, metric, random) for _ in range(RESAMPLES // _AT_ONCE)]
    )
    drawn = drawn[np.isfinite(drawn)]
    if len(drawn) < 0.95 * RESAMPLES:
        return Bootstrap(0, why_not="the metric is undefined for constant values")
    if np.ptp(drawn) < 1e-12:
        return Bootstrap(0, why_not="the differences do not vary")
    # Plain percentiles are too narrow on a small test set. Hesterberg's expansion reads them
    # further out, as Student's t does the normal.
    n = max(2, sum(len(set(part.groups)) for part in parts))
    spread = np.sqrt(n / (n - 1))
    tail = ndtr(spread * stdtrit(n - 1, ALPHA / 2))
    low, high = np.quantile(drawn, [tail, 1 - tail])
    beyond = min((drawn <= 1e-12).sum(), (drawn >= -1e-12).sum())
    share = min(0.5, (int(beyond) + 1) / (len(drawn) + 1))
    p = 2 * float(stdtr(n - 1, ndtri(share) / spread))
    return Bootstrap(len(drawn), (float(low), float(high)), p)


def weighted(metric: str, predicted: Array, rated: Array, weights: Array) -> Array:
    """The metric (R,) under each row of weights (R, N), which add up to one."""
    if metric in ("mae", "accuracy"):
        return weights @ (abs(predicted - rated) if metric == "mae" else predicted == rated)
    if metric == "rmse":
        return np.sqrt(weights @ (predicted - rated) ** 2)
    if metric == "pcc":
        return _correlation(predicted, rated, weights)
    if metric == "srcc":
        return _correlation(_ranks(predicted, weights), _ranks(rated, weights), weights)
    classes = np.union1d(predicted, rated)
    said, are = predicted[:, None] == classes, rated[:, None] == classes
    hits, n_said, n_are = weights @ (said & are), weights @ said, weights @ are

    def macro(tops: Array, bottoms: Array) -> Array:
        shares = np.divide(tops, bottoms, out=np.zeros_like(tops), where=bottoms > 0)
        return np.asarray(shares.sum(1) / (n_said + n_are > 0).sum(1))

    if metric == "macro_f1":
        return macro(2 * hits, n_said + n_are)
    precision, recall = macro(hits, n_said), macro(hits, n_are)
    return 2 * precision * recall / np.maximum(precision + recall, 1e-12)


def _differences(parts: Sequence[TestPart], metric: str, random: np.random.RandomState) -> Array:
    def draw(count: int) -> Array:
        return random.multinomial(count, np.full(count, 1 / count), _AT_ONCE) / count

    seeds, by_fold = draw(len(parts[0].a)), []
    for part in parts:
        names, group = np.unique(part.groups, return_inverse=True)
        weights = draw(len(names))[:, group]
        weights /= weights.sum(1, keepdims=True)
        by_seed = [
            weighted(metric, a, part.rated, weights) - weighted(metric, b, part.rated, weights)
            for a, b in zip(part.a, part.b, strict=True)
        ]
        by_fold.append((np.stack(by_seed, 1) * seeds).sum(1))
    return np.asarray(np.mean(by_fold, 0))


def _correlation(x: Array, y: Array, weights: Array) -> Array:
    x, y = (values - (weights * values).sum(1, keepdims=True) for values in (x, y))
    xy, xx, yy = ((weights * first * second).sum(1) for first, second in ((x, y), (x, x), (y, y)))
    varies = (xx > 1e-20) & (yy > 1e-20)
    return np.asarray(np.divide(xy, np.sqrt(xx * yy), out=np.full(len(xy), np.nan), where=varies))


def _ranks(values: Array, weights: Array) -> Array:
    """Mid-ranks (R, N) among the resampled images."""
    order = values.argsort()
    below = np.pad(weights[:, order].cumsum(1), ((0, 0), (1, 0)))
    first, last = (np.searchsorted(values[order], values, side) for side in ("left", "right"))
    return np.asarray((below[:, first] + below[:, last]) / 2)
