"""Standardises features. The harness uses it for trainable heads, and a fitted head may too."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_BLOCK = 512  # rows at a time: a float64 copy of all the features would triple the memory


def feature_scaling(features: Tensor, dtype: torch.dtype) -> dict[str, Tensor]:
    """The `mean`, `std` and `reach` of training features (N, D), for `standardise`."""
    count, blocks = len(features), features.split(_BLOCK)
    mean = reduce(add, (block.to(dtype).sum(0) for block in blocks)) / count
    squares = reduce(add, ((block.double() - mean).square().sum(0) for block in blocks))
    std = (squares / count).sqrt().to(dtype)
    return {
        "mean": mean,
        "std": std.where(std > 1e-6 * std.max(), 1),  # a constant feature is not scaled
        "reach": std.new_tensor(count).sqrt(),
    }


def standardise(features: Tensor, scaling: Mapping[str, Tensor]) -> Tensor:
    """Each feature as its distance from the training mean, in standard deviations.

    A feature that is nearly always zero has a tiny deviation, so a new image could lie thousands
    of deviations away and throw its prediction off the scale. The distance is therefore cut off at
    √N for N training images. That changes none of those, since none can lie further out.
    """
    scaled = (features - scaling["mean"]).div_(scaling["std"])
    return scaled.clamp_(-scaling["reach"], scaling["reach"])
