"""Features and labels as the columns of a least-squares problem."""

from collections.abc import Iterable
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


def total(parts: Iterable[Tensor]) -> Tensor:
    """Summed as they come: parts kept between the blocks would stop their memory being reused."""
    return reduce(torch.Tensor.add_, parts)


def centred(columns: Tensor) -> Tensor:
    """(N,) or (N, C) to (N, C) with a mean of zero."""
    return (columns - columns.mean(0)).reshape(len(columns), -1)
