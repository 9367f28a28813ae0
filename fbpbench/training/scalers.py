"""Standardises the features that a trained head reads.

None of N training samples can lie √N deviations from their mean. A new one can lie thousands away,
in a feature that is nearly always zero, so values are held to that reach.
"""

import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    mean: Tensor
    std: Tensor
    reach: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        std = features.std(0, correction=0)
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("std", std.where(std > 1e-6 * std.max(), 1))
        self.register_buffer("reach", torch.tensor(len(features)).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.std).clamp(-self.reach, self.reach)


class RunningScaler(nn.BatchNorm1d):
    """For features that move as the backbone learns."""

    reach: Tensor

    def __init__(self, width: int, n_samples: int) -> None:
        super().__init__(width, affine=False)
        self.register_buffer("reach", torch.tensor(n_samples).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).clamp(-self.reach, self.reach)
