"""Closed-form leave-one-out for penalised least squares."""

import torch
from torch import Tensor

from fbpbench.api import Labels


def leave_out_errors(
    basis: Tensor, spectrum: Tensor, y: Tensor, penalties: Tensor, labels: Labels
) -> Tensor:
    """For each penalty, the mean squared error on real samples, each left out with its group.

    `basis` (N, R) and `spectrum` (R,) decompose the centred Gram matrix; `y` (N, C) is centred.
    With the hat matrix H and the residuals r, a group g left out has errors (I − H_gg)⁻¹ r_g.
    A sample's copies leave with it, so they cannot flatter a small penalty.
    """
    n = len(y)
    _, group, counts = labels.groups.unique(return_inverse=True, return_counts=True)
    order, sizes = group.argsort(stable=True), counts[group]
    blocks = [order[sizes[order] == size].view(-1, size) for size in counts.unique().tolist()]
    grouped = [basis[rows] for rows in blocks]  # (groups, size, R) for each size of group
    projected = basis.T @ y
    errors = torch.zeros_like(penalties)
    for index, penalty in enumerate(penalties):
        shrink = spectrum / (spectrum + penalty)
        residuals = y - basis @ (shrink[:, None] * projected)
        for rows, vectors in zip(blocks, grouped, strict=True):
            hat = (vectors * shrink) @ vectors.mT + 1 / n  # 1/n is the intercept's share
            left_out = torch.linalg.solve(torch.eye(rows.shape[1]) - hat, residuals[rows])
            errors[index] += left_out[~labels.synthetic[rows]].square().sum()
    return errors / (~labels.synthetic).sum()
