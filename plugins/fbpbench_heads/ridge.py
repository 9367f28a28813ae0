"""Ridge regression on standardised features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, option
from fbpbench_heads.leave_out import leave_out_errors
from fbpbench_heads.targets import target_columns

_PENALTIES = torch.logspace(-2, 6, 17, dtype=torch.float64)


@dataclass(frozen=True)
class Ridge(FittedHead):
    penalty: float | None = option(None, "none chooses it by leave-one-out.", least=1e-9)

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        x, targets = features.double(), target_columns(labels)
        mean, std = x.mean(0), x.std(0, correction=0)
        std = std.where(std > 1e-6 * std.max(), 1)
        x, y = (x - mean) / std, (targets - targets.mean(0)).reshape(len(x), -1)

        basis, spectrum = _decompose(x)
        penalty = self.penalty
        if penalty is None:
            errors = leave_out_errors(basis, spectrum, y, _PENALTIES, labels)
            penalty = float(_PENALTIES[errors.argmin()])
        weights = x.T @ (basis @ (basis.T @ y / (spectrum + penalty)[:, None]))  # (D, columns)
        weights = weights.reshape(-1, *targets.shape[1:])
        arrays = {"mean": mean, "std": std, "weights": weights, "bias": targets.mean(0)}
        return Fit(arrays, {"penalty": penalty})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        x = (features.double() - fit.arrays["mean"]) / fit.arrays["std"]
        return x @ fit.arrays["weights"] + fit.arrays["bias"]


def _decompose(x: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvectors (N, R) and eigenvalues (R,) of x xᵀ, through the smaller Gram matrix."""
    tall = len(x) > x.shape[1]
    spectrum, vectors = torch.linalg.eigh(x.T @ x if tall else x @ x.T)
    kept = spectrum > 1e-10 * spectrum.max()
    spectrum, vectors = spectrum[kept], vectors[:, kept]
    return x @ vectors / spectrum.sqrt() if tall else vectors, spectrum
