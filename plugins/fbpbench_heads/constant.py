"""The head that ignores the image."""

from dataclasses import dataclass

from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels
from fbpbench_heads.least_squares import target_columns


@dataclass(frozen=True)
class Constant(FittedHead):
    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        return Fit({"mean": target_columns(labels).mean(0)})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        mean = fit.arrays["mean"]
        return mean.expand(features.shape[0], *mean.shape)
