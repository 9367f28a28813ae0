"""Kernel ridge regression with the kernel exp(−γ · d² / features). Shapes: N samples, M centres."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, feature_scaling, option, standardise
from fbpbench_heads.columns import BLOCK, centred, target_columns
from fbpbench_heads.kernel_solvers import Exact, Nystroem, Solver
from fbpbench_heads.score_classes import class_lines, class_shares

_GAMMAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_PENALTIES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


@dataclass(frozen=True)
class _Trial:
    loss: float
    gamma: float
    penalty: float
    errors: Tensor


@dataclass(frozen=True)
class Kernel(FittedHead):
    gamma: float | None = option(
        None, "The kernel's γ; none chooses it by leave-one-out.", least=1e-6
    )
    penalty: float | None = option(
        None, "The ridge penalty; none chooses it by leave-one-out.", least=1e-8
    )
    exact_limit: int = option(8000, "Above this many samples, approximate.", least=1)
    centres: int = option(3000, "How many samples the approximation is built on.", least=1)

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        arrays, problem = self.problem(features, labels)
        scores = (
            labels.scores if labels.scale.classes_ordered or labels.task == "regression" else None
        )
        y = target_columns(labels) if scores is None else scores.double()[:, None]
        # Chosen on real samples alone: a synthetic one may resemble the sample that is left out.
        real = ~labels.synthetic
        best = self.search(problem.rows(real), centred(y[real]), labels.groups[real])
        arrays["weights"], arrays["bias"] = problem.solve(y, best.gamma, best.penalty)
        if labels.task == "classification" and scores is not None:
            unseen = (y[real] - best.errors)[:, 0]  # as spread as the scores of test images are
            arrays["lines"] = class_lines(
                unseen, labels.target[real], len(labels.scale.class_names)
            )
        chosen = {"gamma": best.gamma, "penalty": best.penalty, "exact": isinstance(problem, Exact)}
        return Fit(arrays, chosen | {"learns": "classes" if scores is None else "scores"})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        kernel = distances(features, fit.arrays).mul_(-fit.chosen["gamma"]).exp_()
        outputs: Tensor = kernel @ fit.arrays["weights"] + fit.arrays["bias"]
        if "lines" in fit.arrays:
            return class_shares(outputs[:, 0], fit.arrays["lines"])
        return outputs[:, 0] if fit.chosen["learns"] == "scores" else outputs

    def problem(self, features: Tensor, labels: Labels) -> tuple[dict[str, Tensor], Solver]:
        """The scaling and the centres, and the training samples' distances from those."""
        arrays = feature_scaling(features, torch.float64, labels.widths)
        if len(features) <= self.exact_limit:
            return arrays | {"centres": features}, Exact(_among(standardise(features, arrays)))
        centres = arrays["centres"] = features[torch.randperm(len(features))[: self.centres]]
        among = _among(standardise(centres, arrays))
        return arrays, Nystroem(distances(features, arrays), among, torch.arange(len(features)))

    def search(self, problem: Solver, y: Tensor, groups: Tensor) -> _Trial:
        """Moves downhill on the grid of widths and penalties until no neighbour is better."""
        gammas = _GAMMAS if self.gamma is None else (self.gamma,)
        penalties = _PENALTIES if self.penalty is None else (self.penalty,)
        leave_out = lru_cache(1)(lambda gamma: problem.leaving_out(gamma, penalties, y, groups))

        @cache
        def attempt(row: int, column: int) -> _Trial:
            errors = leave_out(gammas[row])(penalties[column])
            return _Trial(float(errors.square().mean()), gammas[row], penalties[column], errors)

        # A wider kernel wants a smaller penalty in proportion, so the width moves diagonally.
        slope = int(self.penalty is None)
        moves = [(0, 1), (0, -1), (1, slope), (-1, -slope)]
        row, column, moved = len(gammas) // 2, len(penalties) // 2, True
        while moved:
            moved = False
            for down, across in moves:
                while (
                    0 <= row + down < len(gammas)
                    and 0 <= column + across < len(penalties)
                    and attempt(row, column).loss > attempt(row + down, column + across).loss
                ):
                    row, column, moved = row + down, column + across, True
        return attempt(row, column)


def _among(x: Tensor) -> Tensor:
    """The mean squared difference between each two rows."""
    gram = torch.from_numpy(x.numpy() @ x.numpy().T)  # NumPy sees the symmetry, and torch does not
    squares = gram.diagonal().clone()
    return gram.mul_(-2).add_(squares).add_(squares[:, None]).clamp_(min=0).div_(x.shape[1])


def distances(features: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The mean squared difference (N, M) of standardised features from each centre."""
    centres = standardise(arrays["centres"], arrays)
    squares, found = centres.norm(dim=1).square(), centres.new_empty(len(features), len(centres))
    for block, out in zip(features.split(BLOCK), found.split(BLOCK), strict=True):
        x = standardise(block, arrays)
        torch.addmm(squares + x.square().sum(1, keepdim=True), x, centres.T, alpha=-2, out=out)
    return found.clamp_(min=0).div_(features.shape[1])
