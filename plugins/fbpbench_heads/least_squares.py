"""Penalised least squares, with leave-one-out errors in closed form.

Shapes: N samples, D features, C columns, R rank, P penalties.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from fbpbench.api import Labels

BLOCK = 512  # rows at a time: a float64 copy of all the features would triple the memory

_STRIPE = 128

Rows = Callable[[Tensor], Tensor]
"""From row numbers to those rows of a float64 matrix, which need never exist whole."""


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


def products(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ. On AMD's processors, oneDNN multiplies float32 twice as fast as torch's usual MKL."""
    if a.device.type == "cpu" and a.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return linear(a.to_mkldnn(), b).to_dense()
    return a @ b.T


def spectrum(gram: Tensor) -> tuple[Tensor, Tensor]:
    """The eigenvalues (R,) that are not zero, and their eigenvectors (…, R)."""
    values, vectors = torch.linalg.eigh(gram)
    kept = values > 1e-10 * values.max().clamp(min=0)
    return values[kept], vectors[:, kept]


@dataclass(frozen=True)
class LeastSquares:
    """A fit of y to x with an intercept, decomposed once for every penalty. With x centred,
    U (N, R) holds the eigenvectors of x xᵀ."""

    x_mean: Tensor
    y_mean: Tensor
    y: Tensor  # centred (N, C)
    values: Tensor
    vectors: Rows  # of U
    along: Tensor  # Uᵀ y
    back: Callable[[Tensor], Tensor]  # from c (R, C) to xᵀ U c

    @classmethod
    def of(cls, x: Rows, y: Tensor) -> "LeastSquares":
        """Through the smaller Gram matrix, so memory stops growing once N passes D."""
        everyone = torch.arange(len(y))
        blocks = everyone.split(BLOCK)
        mean = total(x(rows).sum(0) for rows in blocks) / len(y)
        y_mean, y = y.mean(0).reshape(-1), centred(y)
        if len(y) <= len(mean):
            whole = x(everyone) - mean
            values, u = spectrum(whole @ whole.T)
            return cls(
                mean, y_mean, y, values, lambda rows: u[rows], u.T @ y, lambda c: whole.T @ (u @ c)
            )
        gram, cross = mean.new_zeros(len(mean), len(mean)), mean.new_zeros(len(mean), y.shape[1])
        for rows in blocks:
            block = x(rows) - mean
            for start in range(0, len(mean), _STRIPE):  # `spectrum` reads only the lower triangle
                end = start + _STRIPE
                gram[start:end, :end].addmm_(block[:, start:end].T, block[:, :end])
            cross.addmm_(block.T, y[rows])
        values, directions = spectrum(gram)
        to_u = directions / values.sqrt()
        return cls(
            mean,
            y_mean,
            y,
            values,
            vectors=lambda rows: (x(rows) - mean) @ to_u,
            along=to_u.T @ cross,
            back=lambda c: to_u @ (values[:, None] * c),
        )

    def solve(self, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights (D, C) and the intercept (C,)."""
        weights = self.back(self.along / (self.values + penalty)[:, None])
        return weights, self.y_mean - self.x_mean @ weights

    def leave_out(self, penalties: Tensor, groups: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """In blocks, row numbers (n,) and their errors (P, n, C), each left out with its group.

        With the hat matrix H and the residuals r, a group g left out has errors (I − H_gg)⁻¹ r_g.
        A sample's copies leave with it, so they cannot flatter a small penalty.
        """
        shrinks = self.values / (self.values + penalties[:, None])  # (P, R)
        for rows in _by_size(groups):
            u = self.vectors(rows.flatten()).unflatten(0, rows.shape)  # (groups, size, R)
            if rows.shape[1] == 1:  # nearly every sample, so all the penalties go at once
                hats = (u[:, 0].square() @ shrinks.T).T[:, :, None, None]
            else:
                hats = torch.stack([(u * shrink) @ u.mT for shrink in shrinks])
            fitted = torch.einsum("gsr,prc->pgsc", u, shrinks[:, :, None] * self.along)
            free = torch.eye(rows.shape[1], dtype=u.dtype) - hats - 1 / len(self.y)
            yield rows.flatten(), torch.linalg.solve(free, self.y[rows] - fitted).flatten(1, 2)


def kernel_leave_out(lower: Tensor, y: Tensor, groups: Tensor) -> Tensor:
    """The same errors (N, C) for one penalty, from Cholesky's factor of the penalised kernel. An
    inverse costs a tenth of a decomposition.

    With the intercept solved for, the inverse G of the penalised kernel is (I − H) / penalty.
    """
    root = _invert(lower, torch.zeros_like(lower)).T
    ones = root.sum(0)
    sums = root @ (ones / ones.norm())  # G is root rootᵀ − sums sumsᵀ, and is never formed
    errors: Tensor = root @ (root.T @ y) - sums.outer(sums @ y)
    for rows in _by_size(groups):
        own, share = root[rows], sums[rows][:, :, None]
        errors[rows] = torch.linalg.solve(own @ own.mT - share * share.mT, errors[rows])
    return errors


def _invert(lower: Tensor, out: Tensor) -> Tensor:
    """A triangular matrix, by halves. Solving against the identity takes three times the work."""
    solve = partial(torch.linalg.solve_triangular, upper=False)
    if len(lower) <= _STRIPE:
        return out.copy_(solve(lower, torch.eye(len(lower), dtype=lower.dtype)))
    top, rest = slice(len(lower) // 2), slice(len(lower) // 2, None)
    _invert(lower[top, top], out[top, top])
    _invert(lower[rest, rest], out[rest, rest])
    out[rest, top] = -solve(lower[rest, rest], solve(lower[top, top], lower[rest, top], left=False))
    return out


def _by_size(groups: Tensor) -> Iterator[Tensor]:
    """Row numbers (groups, size), in blocks of groups that have one size."""
    _, group, counts = groups.unique(return_inverse=True, return_counts=True)
    order = group.argsort(stable=True)
    sizes = counts[group][order]
    for size in counts.unique().tolist():
        yield from order[sizes == size].view(-1, size).split(max(1, BLOCK // size))
