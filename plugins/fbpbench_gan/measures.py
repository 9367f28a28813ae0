"""Measures of whether a GAN's faces can help a learner. They need no pre-trained network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from fbpbench.api import Exhibit, Pixels
from fbpbench_gan.networks import Generator
from fbpbench_gan.samples import samples

_SIDE, _CELLS, _DIRECTIONS = 64, 16, 8
_REAL, _DRAWN, _BATCH = 400, 200, 32  # the first two are limits for each group
_MOST_REAL = 4000  # in all, since the judge's memory grows with its square


def describe(pixels: Tensor) -> Tensor:
    """uint8 images (N, 3, H, W) as the colour, and the edges in eight directions, of each cell of
    a grid: (N, 11, cells, cells)."""
    side = min(_SIDE, pixels.shape[-1])
    images = adaptive_avg_pool2d(pixels / 255, side)
    down, across = torch.gradient(images.mean(1, keepdim=True), dim=(2, 3))
    angles = torch.arange(_DIRECTIONS).view(-1, 1, 1) * 2 * math.pi / _DIRECTIONS
    edges = (across * angles.cos() + down * angles.sin()).relu()
    cells = min(_CELLS, side)
    return torch.cat(
        [adaptive_avg_pool2d(images, cells), adaptive_avg_pool2d(edges, cells).sqrt()], 1
    )


class _Ridge:
    """Ridge regression on standardised features, which also predicts each row from the others."""

    def __init__(self, features: Tensor, targets: Tensor) -> None:
        self.mean, self.scale = features.mean(0), features.std(0, correction=0) + 1e-3
        rows = (features - self.mean) / self.scale
        # The 1 stands for an intercept. The penalty equals a row's usual squared length.
        kernel = rows @ rows.T / rows.shape[1] + 1 + torch.eye(len(rows))
        inverse, self.centre = torch.linalg.inv(kernel), targets.mean()
        duals = inverse @ (targets - self.centre)
        self.weights, self.intercept = duals @ rows / rows.shape[1], duals.sum() + self.centre
        self.left_out: Tensor = targets - duals / inverse.diagonal()

    def __call__(self, features: Tensor) -> Tensor:
        predicted: Tensor = (features - self.mean) / self.scale @ self.weights + self.intercept
        return predicted


@dataclass(frozen=True)
class Verdict:
    judged_real: list[float | None]
    """For each group, the mean group number that the judge gives to real faces it has not seen."""
    judged_drawn: list[float | None]
    told_apart: float
    """A classifier's accuracy on equal numbers of real and drawn faces. Chance is 0.5."""

    @property
    def ordered(self) -> bool:
        return all(a < b for a, b in pairwise(x for x in self.judged_drawn if x is not None))

    def record(self) -> dict[str, Any]:
        return vars(self) | {"ordered": self.ordered}

    def exhibit(self, groups: Sequence[str]) -> Exhibit:
        table = [["Judged", *groups]]
        for title, means in (("Real faces", self.judged_real), ("Samples", self.judged_drawn)):
            table.append([title, *("undefined" if x is None else f"{x:.3f}" for x in means)])
        note = (
            "The judge learns each real training face's group, numbered from 0, and the table has "
            "its mean answers. It puts the samples' groups "
            f"{'in order' if self.ordered else 'out of order'}. A classifier tells samples from "
            f"real faces with an accuracy of {self.told_apart:.3f}, and would score 0.5 by chance."
        )
        return Exhibit("The generator's samples", table, note=note)


class Judge:
    """Learns the groups' numbers from real faces, and then assesses a generator."""

    def __init__(self, pixels: Pixels, labels: Sequence[int]) -> None:
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        groups = torch.tensor(labels)[order]
        each = max(1, min(_REAL, _MOST_REAL // len(groups.unique())))
        rows = torch.cat([order[groups == group][:each] for group in groups.unique()])
        self.groups = torch.tensor(labels)[rows]
        self.real = torch.cat([describe(pixels[some]).flatten(1) for some in rows.split(_BATCH)])
        self.ridge = _Ridge(self.real, self.groups.float())

    def __call__(self, generator: Generator) -> Verdict:
        """A group without real faces is not judged."""
        present, counts = self.groups.unique(return_counts=True)
        each = min(_DRAWN, int(counts.max()))
        groups = present.repeat_interleave(each)
        # Every group gets the same random inputs, so that luck hardly affects their order.
        batches = (batch for own in groups.split(each) for batch in samples(generator, own))
        drawn = torch.cat([describe(batch).flatten(1) for batch in batches])
        # Both sides get the same groups, so that the group gives nothing away.
        rows = torch.cat([(self.groups == group).nonzero()[:each, 0] for group in present])
        real, others = self.real[rows], samples(generator, self.groups[rows], seed=1)
        fake = torch.cat([describe(batch).flatten(1) for batch in others])
        sides = torch.tensor([1.0, -1.0]).repeat_interleave(len(real))
        guesses = _Ridge(torch.cat([real, fake]), sides).left_out.sign()
        n_groups = generator.shape.n_classes
        return Verdict(
            _means(self.ridge.left_out, self.groups, n_groups),
            _means(self.ridge(drawn), groups, n_groups),
            round(float((guesses == sides).float().mean()), 3),
        )


def _means(values: Tensor, groups: Tensor, n_groups: int) -> list[float | None]:
    members = (values[groups == group] for group in range(n_groups))
    return [round(float(own.mean()), 3) if len(own) else None for own in members]


def nearest_own(reconstructions: Tensor, targets: Tensor) -> int:
    """How many reconstructions are nearer to their own target than to any other. Only the edges in
    the middle of the image count, so matching the background or the skin's colour earns nothing."""

    def middle(pixels: Tensor) -> Tensor:
        edges, margin = describe(pixels)[:, 3:], min(_CELLS, pixels.shape[-1]) // 4
        rows = edges[..., margin:-margin, margin:-margin].flatten(1)
        return rows - rows.mean(1, keepdim=True)

    nearest = torch.cdist(middle(reconstructions), middle(targets)).argmin(1)
    return int((nearest == torch.arange(len(targets))).sum())


def reconstruction_exhibit(n_nearest_own: int, n_compared: int, **_: object) -> Exhibit:
    note = f"Those that are nearest to their own target: {n_nearest_own} of {n_compared}."
    return Exhibit("Reconstructions", note=note)
