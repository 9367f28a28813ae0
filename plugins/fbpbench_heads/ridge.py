"""Ridge regression on standardised features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, option
from fbpbench_heads.columns import centred, moments, target_columns
from fbpbench_heads.leave_out import Spectrum

_PENALTIES = torch.logspace(-2, 6, 17, dtype=torch.float64)


@dataclass(frozen=True)
class Ridge(FittedHead):
    penalty: float | None = option(None, "none chooses it by leave-one-out.", least=1e-9)

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        mean, std = moments(features)
        x, targets = (features.double() - mean) / std, target_columns(labels)
        spectrum, penalty = Spectrum.of_features(x), self.penalty
        if penalty is None:
            # On real samples alone: a synthetic one may resemble the sample that is left out.
            real = ~labels.synthetic
            of_real = spectrum if real.all() else Spectrum.of_features(centred(x[real]))
            errors = of_real.leave_out(centred(targets[real]), _PENALTIES, labels.groups[real])
            penalty = float(_PENALTIES[errors.square().mean((1, 2)).argmin()])
        weights = (x.T @ spectrum.solve(centred(targets), penalty)).reshape(-1, *targets.shape[1:])
        arrays = {"mean": mean, "std": std, "weights": weights, "bias": targets.mean(0)}
        return Fit(arrays, {"penalty": penalty})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        x = (features.double() - fit.arrays["mean"]) / fit.arrays["std"]
        return x @ fit.arrays["weights"] + fit.arrays["bias"]
