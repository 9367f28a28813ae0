"""Support vector regression from scikit-learn, with the kernel exp(−γ · d² / features)."""

from dataclasses import dataclass

import torch
from sklearn.svm import SVR
from torch import Tensor

from fbpbench.api import (
    Fit,
    FittedHead,
    InnerSplit,
    Labels,
    Part,
    UserError,
    feature_scaling,
    option,
    standardise,
)
from fbpbench_heads.kernel import distances


@dataclass(frozen=True)
class Svr(FittedHead):
    """The scores are standardised too, so the options suit every rating scale."""

    spelling = "SVR"

    gamma: float = option(0.3, "The kernel's γ.", least=1e-6)
    cost: float = option(1.0, "The cost C of an error.", least=1e-6)
    epsilon: float = option(0.1, "Smaller errors, in deviations of the scores, are free.", least=0)

    def check(self, part: Part) -> None:
        if part.task != "regression":
            raise UserError("The head 'svr' predicts scores. For classes, use the head 'kernel'.")

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        arrays = feature_scaling(features, torch.float64, labels.widths)
        spread, mean = torch.std_mean(labels.target.double())
        spread = spread.clamp(min=1e-9)
        model = SVR(gamma=self.gamma / features.shape[1], C=self.cost, epsilon=self.epsilon)
        model.fit(standardise(features, arrays).numpy(), ((labels.target - mean) / spread).numpy())
        arrays["centres"] = features[torch.tensor(model.support_, dtype=torch.int64)]
        arrays["weights"] = spread * torch.tensor(model.dual_coef_[0])
        arrays["bias"] = mean + spread * model.intercept_[0]
        return Fit(arrays, {"support_vectors": len(model.support_)})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        kernel = distances(features, fit.arrays).mul_(-self.gamma).exp_()
        return kernel @ fit.arrays["weights"] + fit.arrays["bias"]
