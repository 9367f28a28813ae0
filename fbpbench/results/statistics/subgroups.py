"""A run's error in each subgroup, its interval, and a test of the largest gap between subgroups.

A cluster is an image with its copies, or all of one person's images. Clusters are independent of
each other, and a cluster's images are not. Shapes: G subgroups.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from fbpbench.results.result import Result
from fbpbench.results.statistics.metrics import Array
from fbpbench.results.statistics.significance import ALPHA

SHUFFLES = 2000
_Z = ndtri(1 - ALPHA / 2)


@dataclass(frozen=True)
class Subgroup:
    attribute: str
    value: str
    n: int
    score: float
    """MAE, or accuracy."""
    bias: float
    """Predicted minus rated, in scores or in classes."""


def metric_of(result: Result) -> str:
    """MAE and accuracy can be averaged over splits exactly. Unlike a correlation, they do not
    fall just because a subgroup's ratings lie close together."""
    return "mae" if result.config["task"] == "regression" else "accuracy"


def pooled(result: Result) -> list[Subgroup]:
    """Each stored subgroup, over the splits in which it was large enough."""
    entries = defaultdict(list)
    for split in result.splits:
        for attribute, values in split["subgroups"].items():
            for value, entry in values.items():
                entries[attribute, value].append(entry)
    found = []
    for key, parts in sorted(entries.items()):
        sizes = [int(part["n"] or 0) for part in parts]
        score, bias = (
            fmean([p[name] or 0 for p in parts], sizes) for name in (metric_of(result), "bias")
        )
        found.append(Subgroup(*key, sum(sizes) // result.config["seeds"], score, bias))
    return found


def worst(result: Result) -> Subgroup | None:
    sign = 1 if metric_of(result) == "mae" else -1
    return max(pooled(result), key=lambda group: sign * group.score, default=None)


@dataclass(frozen=True)
class Clusters:
    """For each cluster of a subgroup, the sum of its images' values and their number."""

    sums: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, names: Sequence[str]) -> "Clusters":
        own = np.unique(names, return_inverse=True)[1]
        return cls(np.bincount(own, values).astype(float), np.bincount(own).astype(float))

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    def margin(self) -> float:
        """Half of Student's 95% interval, with the clusters as the observations. One gives 0."""
        if (count := len(self.sums)) < 2:
            return 0
        squares = ((self.sums - self.mean * self.counts) ** 2).sum() * count / (count - 1)
        return float(stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt(squares) / self.counts.sum())

    def interval(self) -> tuple[float, float] | None:
        half = self.margin()
        return (self.mean - half, self.mean + half) if len(self.sums) > 1 else None

    def share_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for a share. Unlike Student's, it has a width at 0 and at 1."""
        count = self.counts.sum() ** 2 / (self.counts**2).sum()
        middle = (self.mean * count + _Z**2 / 2) / (count + _Z**2)
        half = _Z * np.sqrt(self.mean * (1 - self.mean) * count + _Z**2 / 4) / (count + _Z**2)
        return float(middle - half), float(middle + half)


def largest_gap_p(groups: Sequence[Clusters], own_variances: bool = False) -> float:
    """How often, with the clusters shuffled between the subgroups, any two lie as many standard
    errors apart as the highest and the lowest do. That allows for having picked those afterwards.

    With `own_variances`, a subgroup that varies more than the rest is held to its own wider
    interval. Otherwise larger errors alone would pass for a bias.
    """
    sums, counts = (np.concatenate([getattr(g, key) for g in groups]) for key in ("sums", "counts"))
    lengths = np.array([len(group.sums) for group in groups])
    starts = lengths.cumsum() - lengths
    variance = ((sums - sums.sum() / counts.sum() * counts) ** 2).sum() / (counts**2).sum()
    if variance < 1e-20:
        return 1.0

    def measured(order: NDArray[np.int_]) -> tuple[Array, Array]:
        """The means (G,) and their squared standard errors (G,)."""
        sizes = counts[order]
        total, size, squares = (np.add.reduceat(v, starts) for v in (sums[order], sizes, sizes**2))
        return total / size, variance * squares / size**2

    means, spreads = measured(np.arange(len(sums)))
    if own_variances:
        spreads = np.maximum(spreads, [(group.margin() / _Z) ** 2 for group in groups])
    ends = [means.argmax(), means.argmin()]
    observed, random = _furthest(means[ends], spreads[ends]), np.random.RandomState(0)
    shuffled = (_furthest(*measured(random.permutation(len(sums)))) for _ in range(SHUFFLES))
    return (sum(distance >= observed - 1e-9 for distance in shuffled) + 1) / (SHUFFLES + 1)


def _furthest(means: Array, spreads: Array) -> float:
    """The most standard errors that lie between two means. Only a mean that is more extreme than
    all the surer ones can be one of the two, so few of the G² pairs are tried."""
    order = spreads.argsort()
    means, spreads = means[order], spreads[order]
    high, low = means == np.maximum.accumulate(means), means == np.minimum.accumulate(means)
    apart = means[high, None] - means[low]
    return float((apart / np.sqrt(spreads[high, None] + spreads[low])).max())
