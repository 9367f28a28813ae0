"""Reads classes from predicted scores."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

_PRIOR = 1e-3  # keeps the lines finite where classes are absent or perfectly apart


@torch.enable_grad()
def class_lines(scores: Tensor, classes: Tensor, n_classes: int) -> Tensor:
    """Slopes and intercepts (2, classes) of a logistic regression on the score: the highest line
    wins. Unlike fixed cuts, it allows for predictions that shrink towards the mean."""
    std, mean = torch.std_mean(scores)
    std = std.clamp(min=1e-6)
    x = ((scores - mean) / std)[:, None]
    lines = torch.zeros(2, n_classes, dtype=scores.dtype, requires_grad=True)
    optimiser = torch.optim.LBFGS([lines], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = cross_entropy(x * lines[0] + lines[1], classes, reduction="sum")
        total = total + _PRIOR * lines.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    slopes, intercepts = lines.detach()
    return torch.stack([slopes / std, intercepts - slopes * mean / std])


def class_shares(scores: Tensor, lines: Tensor) -> Tensor:
    """The probability (N, classes) of each class."""
    slopes, intercepts = lines
    return torch.softmax(scores[:, None] * slopes + intercepts, 1)
