"""Ridge regression on standardised features."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, feature_scaling, option, standardise
from fbpbench_heads.least_squares import BLOCK, LeastSquares, target_columns, total

_PENALTIES = torch.logspace(-2, 6, 17, dtype=torch.float64)


@dataclass(frozen=True)
class Ridge(FittedHead):
    penalty: float | None = option(
        None, "The ridge penalty; none chooses it by leave-one-out.", least=1e-9
    )

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        arrays, targets, penalty = (
            feature_scaling(features, torch.float64, labels.widths),
            target_columns(labels),
            self.penalty,
        )

        def on(kept: Tensor) -> LeastSquares:
            return LeastSquares.of(lambda n: standardise(features[kept[n]], arrays), targets[kept])

        whole = on(torch.arange(len(features)))
        if penalty is None:
            # On real samples alone: a synthetic one may resemble the sample that is left out.
            real = (~labels.synthetic).nonzero()[:, 0]
            trial = on(real) if labels.synthetic.any() else whole
            blocks = trial.leave_out(_PENALTIES, labels.groups[real])
            losses = total(errors.square().sum((1, 2)) for _, errors in blocks)
            penalty = float(_PENALTIES[losses.argmin()])
        weights, bias = whole.solve(penalty)
        shape = targets.shape[1:]
        arrays |= {"weights": weights.reshape(-1, *shape), "bias": bias.reshape(shape)}
        return Fit(arrays, {"penalty": penalty})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        blocks = (standardise(x, fit.arrays) for x in features.split(BLOCK))
        return torch.cat([x @ fit.arrays["weights"] for x in blocks]) + fit.arrays["bias"]
