"""Kernel ridge on squared distances, exact or approximate. Shapes: N samples, M centres."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fbpbench_heads.columns import BLOCK, centred
from fbpbench_heads.leave_out import LeastSquares, factor, kernel_leave_out, spectrum

Errors = Callable[[float], Tensor]
"""From a penalty to the leave-one-out errors (N, C)."""


@dataclass(frozen=True)
class Exact:
    """Every sample is a centre."""

    distances: Tensor  # (N, N)

    @property
    def to_centres(self) -> Tensor:
        return self.distances

    among_centres = to_centres

    def rows(self, kept: Tensor) -> "Exact":
        return self if kept.all() else Exact(self.distances[kept][:, kept])

    def leaving_out(self, gamma: float, _: Sequence[float], y: Tensor, groups: Tensor) -> Errors:
        kernel = (-gamma * self.distances).exp()
        return lambda penalty: kernel_leave_out(kernel, y, penalty, groups)

    def solve(self, y: Tensor, gamma: float, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights (M, C) of the centres, and the intercept (C,)."""
        kernel = (-gamma * self.distances).exp()
        weights = torch.cholesky_solve(centred(y), factor(centred(centred(kernel).T), penalty))
        return weights, y.mean(0) - kernel.mean(0) @ weights


@dataclass(frozen=True)
class Nystroem:
    """Ridge on each sample's kernel values at the centres, whitened."""

    to_centres: Tensor  # (all samples, M)
    among_centres: Tensor  # (M, M)
    used: Tensor  # row numbers (N,)

    def rows(self, kept: Tensor) -> "Nystroem":
        return replace(self, used=self.used[kept])

    def leaving_out(
        self, gamma: float, penalties: Sequence[float], y: Tensor, groups: Tensor
    ) -> Errors:
        errors = y.new_empty(len(penalties), *y.shape)
        for rows, found in self._ridge(gamma, y)[0].leave_out(y.new_tensor(penalties), groups):
            errors[:, rows] = found
        return lambda penalty: errors[penalties.index(penalty)]

    def solve(self, y: Tensor, gamma: float, penalty: float) -> tuple[Tensor, Tensor]:
        ridge, whitening = self._ridge(gamma, y)
        weights, intercept = ridge.solve(penalty)
        return whitening @ weights, intercept

    def _ridge(self, gamma: float, y: Tensor) -> tuple[LeastSquares, Tensor]:
        values, vectors = spectrum((-gamma * self.among_centres).exp())
        whitening = vectors / values.sqrt()
        x = y.new_empty(len(y), len(values))
        for rows, out in zip(self.used.split(BLOCK), x.split(BLOCK), strict=True):
            torch.mm((-gamma * self.to_centres[rows]).exp(), whitening, out=out)
        return LeastSquares.of(lambda rows: x[rows], y), whitening


Solver = Exact | Nystroem
