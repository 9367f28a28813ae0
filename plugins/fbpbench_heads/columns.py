"""Features and labels as the columns of a least-squares problem."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from fbpbench.api import Labels


def target_columns(labels: Labels) -> Tensor:
    """float64 (N,) or (N, classes), in the shape of a head's predictions."""
    if labels.task == "regression":
        return labels.target.double()
    return one_hot(labels.target, len(labels.scale.class_names)).double()


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """What standardises each feature, in float64. A constant feature is not scaled."""
    std, mean = torch.std_mean(features.double(), 0, correction=0)
    return mean, std.where(std > 1e-6 * std.max(), 1)


def centred(columns: Tensor) -> Tensor:
    """(N,) or (N, C) to (N, C) with a mean of zero."""
    return (columns - columns.mean(0)).reshape(len(columns), -1)
