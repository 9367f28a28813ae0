"""Arithmetic on features that plugins share with the harness: their parts, scaling and pooling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_ROWS, _COLUMNS = 512, 128  # of a tile, whose float64 copy stays in the processor's cache

Shapes = Mapping[str, tuple[int, ...]]
"""The named parts that lie side by side in a row of features, in order. A vector has the shape
(D,), tokens have (T, D), and a feature map has (C, H, W).

A part is named after its backbone, as in `vit`. If the backbone gives several, or reads two views,
those follow, as in `vit/tokens` and `vit/aligned/tokens`.
"""


def part_widths(shapes: Shapes) -> tuple[int, ...]:
    """How many of a row's features each part takes."""
    return tuple(math.prod(shape) for shape in shapes.values())


def split_features(features: Tensor, shapes: Shapes) -> dict[str, Tensor]:
    """Features (N, D) as their named parts, each (N, *shape). Nothing is copied."""
    parts = zip(shapes.items(), features.split(list(part_widths(shapes)), 1), strict=True)
    return {name: part.unflatten(1, shape) for (name, shape), part in parts}


def feature_scaling(
    features: Tensor, dtype: torch.dtype, widths: Sequence[int] = ()
) -> dict[str, Tensor]:
    """The `mean`, `std` and `reach` of training features (N, D), for `standardise`.

    Given the `widths` of a join's members, each feature also gets a `weight`. Every member then
    has the same total variance, so a wide one does not drown a narrow one.
    """
    count = len(features)
    mean, std = (features.new_empty(features.shape[1], dtype=dtype) for _ in range(2))
    for start in range(0, features.shape[1], _COLUMNS):
        own = slice(start, start + _COLUMNS)
        tiles = features[:, own].split(_ROWS)
        mean[own] = reduce(add, (tile.to(dtype).sum(0) for tile in tiles)) / count
        squares = reduce(add, ((tile.double() - mean[own]).square_().sum(0) for tile in tiles))
        std[own] = (squares / count).sqrt()
    scaling = {
        "mean": mean,
        "std": std.where(std > 1e-6 * std.max(), 1),  # a constant feature is not scaled
        "reach": std.new_tensor(count).sqrt(),
    }
    if len(set(widths)) > 1:
        sizes = std.new_tensor(widths)
        scaling["weight"] = (sizes.mean() / sizes).sqrt().repeat_interleave(sizes.long())
    return scaling


def standardise(features: Tensor, scaling: Mapping[str, Tensor]) -> Tensor:
    """Each feature as its distance from the training mean, in standard deviations.

    A feature that is nearly always zero has a tiny deviation, so a new image could lie thousands
    of deviations away and throw its prediction off the scale. The distance is therefore cut off at
    √N for N training images. That changes none of those, since none can lie further out.
    """
    scaled = (features - scaling["mean"]).div_(scaling["std"])
    scaled.clamp_(-scaling["reach"], scaling["reach"])
    return scaled.mul_(scaling["weight"]) if "weight" in scaling else scaled


def grid_means(maps: Tensor, cells: int) -> Tensor:
    """(N, C, H, W) to (N, C, cells, cells), as torch's adaptive pooling does. On MPS that needs
    sizes that the cells divide, so others take the way through the CPU."""
    from torch.nn.functional import adaptive_avg_pool2d

    if maps.device.type not in ("cpu", "cuda") and any(side % cells for side in maps.shape[2:]):
        return adaptive_avg_pool2d(maps.cpu(), cells).to(maps.device)
    return adaptive_avg_pool2d(maps, cells)
