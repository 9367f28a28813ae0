"""Closed-form leave-one-out for penalised least squares. Shapes: N samples, C columns, R rank."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Spectrum:
    """The eigenvectors (N, R) and eigenvalues (R,) of a centred Gram matrix."""

    vectors: Tensor
    values: Tensor

    @classmethod
    def of_gram(cls, gram: Tensor) -> "Spectrum":
        values, vectors = torch.linalg.eigh(gram)
        kept = values > 1e-10 * values.max().clamp(min=0)
        return cls(vectors[:, kept], values[kept])

    @classmethod
    def of_features(cls, x: Tensor) -> "Spectrum":
        """Of x xᵀ for centred x, through the smaller Gram matrix."""
        if len(x) <= x.shape[1]:
            return cls.of_gram(x @ x.T)
        small = cls.of_gram(x.T @ x)
        return cls(x @ (small.vectors / small.values.sqrt()), small.values)

    def solve(self, y: Tensor, penalty: float) -> Tensor:
        """The weight (N, C) of each sample, for a centred y."""
        return self.vectors @ (self.vectors.T @ y / (self.values + penalty)[:, None])

    def leave_out(self, y: Tensor, penalties: Tensor, groups: Tensor) -> Tensor:
        """For each penalty, the errors (N, C) of a centred y, each sample left out with its group.

        With the hat matrix H and the residuals r, a group g left out has errors (I − H_gg)⁻¹ r_g.
        A sample's copies leave with it, so they cannot flatter a small penalty.
        """
        shrinks = self.values / (self.values + penalties[:, None])  # (penalties, R)
        fitted = torch.einsum(
            "nr,prc->pnc", self.vectors, shrinks[..., None] * (self.vectors.T @ y)
        )
        residuals, intercept = y - fitted, 1 / len(y)
        errors = residuals / (1 - intercept - shrinks @ self.vectors.square().T)[..., None]
        for rows in _shared(groups):
            vectors = self.vectors[rows]  # (groups, size, R)
            for index, shrink in enumerate(shrinks):
                free = torch.eye(rows.shape[1]) - (vectors * shrink) @ vectors.mT - intercept
                errors[index, rows] = torch.linalg.solve(free, residuals[index, rows])
        return errors


def kernel_leave_out(kernel: Tensor, y: Tensor, penalty: float, groups: Tensor) -> Tensor:
    """The same errors for one penalty. An inverse costs a tenth of a decomposition.

    With the intercept solved for, the inverse G of the penalised kernel is (I − H) / penalty.
    """
    inverse = torch.cholesky_inverse(factor(kernel, penalty))
    sums = inverse.sum(1)
    inverse.addr_(sums, sums / sums.sum(), alpha=-1)
    weights = inverse @ y
    errors = weights / inverse.diagonal()[:, None]
    for rows in _shared(groups):
        errors[rows] = torch.linalg.solve(inverse[rows[:, :, None], rows[:, None]], weights[rows])
    return errors


def factor(gram: Tensor, penalty: float) -> Tensor:
    """Cholesky's, of the penalised matrix."""
    lower: Tensor = torch.linalg.cholesky(gram.diagonal_scatter(gram.diagonal() + penalty))
    return lower


def _shared(groups: Tensor) -> list[Tensor]:
    """For each size of group above one, the row numbers (groups, size)."""
    _, group, counts = groups.unique(return_inverse=True, return_counts=True)
    order = group.argsort(stable=True)
    sizes = counts[group][order]
    return [order[sizes == size].view(-1, size) for size in counts[counts > 1].unique().tolist()]
