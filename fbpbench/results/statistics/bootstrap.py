"""A paired bootstrap over test images and seeds. Shapes: R resamples, N images, S seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from fbpbench.results.statistics.metrics import Array, weighted
from fbpbench.results.statistics.significance import ALPHA

RESAMPLES, _AT_ONCE = 2000, 100


@dataclass(frozen=True)
class TestPart:
    """One fold. Classes are given as their numbers."""

    rated: Array  # (N,)
    groups: Sequence[str]  # copies of an image, and one person's images, are drawn together
    a: Array  # (S, N)
    b: Array | None = None
    """Without it, the statistic is the metric of `a` and not a difference."""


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


def _differences(parts: Sequence[TestPart], metric: str, random: np.random.RandomState) -> Array:
    def draw(count: int) -> Array:
        return random.multinomial(count, np.full(count, 1 / count), _AT_ONCE) / count

    seeds, by_fold = draw(len(parts[0].a)), []
    for part in parts:
        names, group = np.unique(part.groups, return_inverse=True)
        weights = draw(len(names))[:, group]
        weights /= weights.sum(1, keepdims=True)
        by_seed = np.stack([weighted(metric, a, part.rated, weights) for a in part.a], 1)
        if part.b is not None:
            by_seed -= np.stack([weighted(metric, b, part.rated, weights) for b in part.b], 1)
        by_fold.append((by_seed * seeds).sum(1))
    return np.asarray(np.mean(by_fold, 0))
