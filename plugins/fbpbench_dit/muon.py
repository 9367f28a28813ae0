"""Muon (Jordan et al., 2024), with its steps scaled to the size of AdamW's (arXiv:2502.16982).

torch's own always multiplies in bfloat16, which most CPUs can only emulate, and slowly.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor

_MOMENTUM, _ITERATIONS = 0.95, 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    def __init__(
        self, matrices: Sequence[Tensor], autocast: Callable[[], AbstractContextManager[object]]
    ) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self.autocast = autocast

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            state = self.state[matrix]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
            with self.autocast():
                update = _orthogonal(matrix.grad.lerp(momentum, _MOMENTUM))
            matrix.add_(update, alpha=-group["lr"] * (0.2 * math.sqrt(max(matrix.shape))))


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with every singular value moved close to 1, by Newton–Schulz iterations."""
    kind, tall = matrix.device.type, len(matrix) > matrix.shape[1]
    x = matrix.bfloat16() if torch.is_autocast_enabled(kind) else matrix
    x = x.T if tall else x
    x.div_(x.norm().clamp(min=1e-7))
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(
            x, torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC), x, beta=_LINEAR
        )
    return x.T if tall else x
