"""The modules that standardise a trainable head's input. `api.standardise` says how."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from fbpbench.api import standardise


class FixedScaler(nn.Module):
    """For frozen features, whose mean and deviation are known before training."""

    def __init__(self, scaling: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, value in scaling.items():
            self.register_buffer(name, value)

    def forward(self, features: Tensor) -> Tensor:
        return standardise(features, dict(self.named_buffers()))


class RunningScaler(nn.BatchNorm1d):
    """For features that move as the backbone learns."""

    reach: Tensor

    def __init__(self, width: int, n_samples: int) -> None:
        super().__init__(width, affine=False)
        self.register_buffer("reach", torch.tensor(n_samples).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).clamp(-self.reach, self.reach)
