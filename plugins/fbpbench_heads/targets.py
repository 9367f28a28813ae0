"""Both tasks as least squares: one column of scores, or one column for each class."""

from torch import Tensor
from torch.nn.functional import one_hot

from fbpbench.api import Labels


def target_columns(labels: Labels) -> Tensor:
    """float64 (N,) or (N, classes), in the shape of a head's predictions."""
    if labels.task == "regression":
        return labels.target.double()
    return one_hot(labels.target, len(labels.scale.class_names)).double()
