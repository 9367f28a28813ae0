"""Features and labels as the columns of a least-squares problem."""

from collections.abc import Iterable, Mapping
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbpbench.api import Labels

BLOCK = 512  # rows at a time: a float64 copy of all the features would triple the memory


def target_columns(labels: Labels) -> Tensor:
    """float64 (N,) or (N, classes), in the shape of a head's predictions."""
    if labels.task == "regression":
        return labels.target.double()
    return one_hot(labels.target, len(labels.scale.class_names)).double()


def scaling(features: Tensor) -> dict[str, Tensor]:
    """What standardises each feature, in float64. A constant feature is not scaled."""
    blocks = features.split(BLOCK)
    mean = total(block.double().sum(0) for block in blocks) / len(features)
    std = (total((block - mean).square().sum(0) for block in blocks) / len(features)).sqrt()
    reach = mean.new_tensor(len(features)).sqrt()
    return {"mean": mean, "std": std.where(std > 1e-6 * std.max(), 1), "reach": reach}


def standardised(features: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """Held within √N deviations, which no training sample can pass. In a feature that is nearly
    always zero, a new sample could otherwise lie thousands away."""
    x = (features - arrays["mean"]).div_(arrays["std"])
    return x.clamp_(-arrays["reach"], arrays["reach"])


def total(parts: Iterable[Tensor]) -> Tensor:
    """Summed as they come: parts kept between the blocks would stop their memory being reused."""
    return reduce(torch.Tensor.add_, parts)


def centred(columns: Tensor) -> Tensor:
    """(N,) or (N, C) to (N, C) with a mean of zero."""
    return (columns - columns.mean(0)).reshape(len(columns), -1)
