"""Means by subgroup, their intervals, and a test of the largest gap between them.

A face is an image with its copies, or all of one person's images. Faces are independent of each
other, and a face's images are not. Shapes: F faces, G subgroups, R shuffles.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from fbpbench.results.metrics import Array
from fbpbench.results.scoring import MIN_IMAGES, Rows
from fbpbench.results.significance import ALPHA

SHUFFLES, _AT_ONCE = 2000, 100


@dataclass(frozen=True)
class Faces:
    """For each face of a subgroup, the sum of its images' values and their number."""

    sums: Array
    counts: Array

    @classmethod
    def of(cls, values: Array, faces: Sequence[str]) -> "Faces":
        face = np.unique(faces, return_inverse=True)[1]
        return cls(np.bincount(face, values).astype(float), np.bincount(face).astype(float))

    @property
    def mean(self) -> float:
        return float(self.sums.sum() / self.counts.sum())

    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval, with the faces as the observations."""
        if (count := len(self.sums)) < 2:
            return None
        squares = ((self.sums - self.mean * self.counts) ** 2).sum() * count / (count - 1)
        half = float(stats.t.ppf(1 - ALPHA / 2, count - 1) * np.sqrt(squares) / self.counts.sum())
        return self.mean - half, self.mean + half

    def share_interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for a share. Unlike Student's, it has a width at 0 and at 1."""
        count, z = self.counts.sum() ** 2 / (self.counts**2).sum(), stats.norm.ppf(1 - ALPHA / 2)
        middle = (self.mean * count + z**2 / 2) / (count + z**2)
        half = z * np.sqrt(self.mean * (1 - self.mean) * count + z**2 / 4) / (count + z**2)
        return float(middle - half), float(middle + half)


def largest_gap_p(groups: Sequence[Faces]) -> float:
    """How often, with the faces shuffled between the subgroups, any two lie as many standard errors
    apart as the highest and the lowest do. That allows for having picked these two afterwards."""
    sums, counts = (np.concatenate([getattr(g, key) for g in groups]) for key in ("sums", "counts"))
    starts = np.cumsum([0, *(len(group.sums) for group in groups[:-1])])

    def distances(orders: np.ndarray) -> Array:  # (R, F) to (R, G, G)
        total, size, squares = (
            np.add.reduceat(values[orders], starts, 1) for values in (sums, counts, counts**2)
        )
        means, spreads = total / size, squares / size**2
        apart = means[:, :, None] - means[:, None]
        return np.asarray(apart / np.sqrt(spreads[:, :, None] + spreads[:, None]))

    means, order = [group.mean for group in groups], np.arange(len(sums))
    observed = distances(order[None])[0, np.argmax(means), np.argmin(means)]
    random, beyond = np.random.RandomState(0), 0
    for _ in range(SHUFFLES // _AT_ONCE):
        orders = np.stack([random.permutation(order) for _ in range(_AT_ONCE)])
        beyond += int((distances(orders).max((1, 2)) >= observed - 1e-9).sum())
    return (beyond + 1) / (SHUFFLES + 1)


def publishable(groups: Mapping[tuple[str, str], Rows], count: int) -> Collection[tuple[str, str]]:
    """The subgroups whose means may be shown together, taken from the largest down.

    Each has `MIN_IMAGES` or more. A few images that are not shown, such as a small crossed cell,
    must not follow by adding and subtracting the subgroups that are.
    """
    keys = sorted(
        (key for key in groups if len(groups[key]) >= MIN_IMAGES),
        key=lambda key: (-len(groups[key]), key),
    )
    member = np.zeros((len(keys) + 1, count), bool)
    member[0] = True  # the overall score is known too
    for row, key in enumerate(keys, 1):
        member[row, list(groups[key])] = True
    atoms, sizes = np.unique(member, axis=1, return_counts=True)
    small = sizes < MIN_IMAGES
    # Each small atom alone, and all the small atoms of a subgroup together.
    guarded = np.concatenate([np.eye(len(sizes), dtype=bool)[small], atoms & small])
    guarded = guarded[(guarded @ sizes > 0) & (guarded @ sizes < MIN_IMAGES)]
    kept = [0]
    for row in range(1, len(atoms)):
        unknown = linalg.null_space(atoms[[*kept, row]].astype(float))
        if (np.linalg.norm(guarded @ unknown, axis=1) > 1e-6).all():
            kept.append(row)
    return {keys[row - 1] for row in kept[1:]}
