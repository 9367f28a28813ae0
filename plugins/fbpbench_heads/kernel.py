"""Kernel ridge regression with the kernel exp(−γ · d² / features). Shapes: N samples, M centres."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, feature_scaling, option, standardise
from fbpbench_heads.least_squares import (
    BLOCK,
    LeastSquares,
    centred,
    kernel_leave_out,
    products,
    spectrum,
    target_columns,
    total,
)

Errors = Callable[[float], Tensor]
"""From a penalty to the leave-one-out errors (N, C)."""

_GAMMAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_PENALTIES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_STRIPE = 4096  # features, or samples, at a time
_BAND = 256  # rows of a symmetric matrix at a time
_PRIOR = 1e-3  # keeps the lines finite where classes are absent or perfectly apart


@dataclass(frozen=True)
class Exact:
    """Every sample is a centre."""

    distances: Tensor  # (N, N)
    _latest: dict[tuple[float, float], Tensor] = field(default_factory=dict)

    @property
    def to_centres(self) -> Tensor:
        return self.distances

    among_centres = to_centres

    def rows(self, kept: Tensor) -> "Exact":
        return self if kept.all() else Exact(self.distances[kept][:, kept])

    def leaving_out(self, gamma: float, _: Sequence[float], y: Tensor, groups: Tensor) -> Errors:
        return lambda penalty: kernel_leave_out(self._factor(gamma, penalty), y, groups)

    def solve(self, y: Tensor, gamma: float, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights (M, C) of the centres, which add up to zero, and the intercept (C,)."""
        columns = torch.column_stack([torch.ones_like(self.distances[0]), y])
        lower = self._factor(gamma, penalty)  # `cholesky_solve` would copy it
        halfway = torch.linalg.solve_triangular(lower, columns, upper=False)
        solved = torch.linalg.solve_triangular(lower.T, halfway, upper=True)
        ones, weights = solved[:, :1], solved[:, 1:]
        intercept = weights.sum(0) / ones.sum()
        return weights - ones * intercept, intercept

    def _factor(self, gamma: float, penalty: float) -> Tensor:
        """Cholesky's, of the penalised kernel. The latest is kept."""
        if (gamma, penalty) not in self._latest:
            self._latest.clear()
            # LAPACK works on columns, which are the rows of a symmetric matrix.
            kernel = (-gamma * self.distances).exp_().T
            kernel.diagonal().add_(penalty)
            self._latest[gamma, penalty] = torch.linalg.cholesky(kernel, out=kernel)
        return self._latest[gamma, penalty]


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


@dataclass(frozen=True)
class _Trial:
    loss: float
    gamma: float
    penalty: float
    errors: Tensor


@dataclass(frozen=True)
class Kernel(FittedHead):
    uses_device = True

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
            return arrays | {"centres": features}, Exact(_among(features, arrays))
        centres = arrays["centres"] = features[torch.randperm(len(features))[: self.centres]]
        among = _among(centres, arrays)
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


def _stripes(features: Tensor, arrays: Mapping[str, Tensor]) -> Iterator[Tensor]:
    """The standardised features, some columns at a time. If there are many, the stripes are
    float32, which multiplies twice as fast, and whose rounding then averages out."""
    dtype = torch.float32 if features.shape[1] > _STRIPE else torch.float64
    for start in range(0, features.shape[1], _STRIPE):
        own = slice(start, start + _STRIPE)
        scaling = {key: arrays[key][own] for key in ("mean", "std", "weight") if key in arrays}
        scaling["reach"] = arrays["reach"]
        yield standardise(features[:, own], {k: v.to(dtype) for k, v in scaling.items()})


def _among(features: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The mean squared difference between each two rows of standardised features."""
    gram = features.new_zeros(len(features), len(features), dtype=torch.float64)
    for x in _stripes(features, arrays):
        for top in range(0, len(x), _BAND):  # the upper triangle
            gram[top : top + _BAND, top:] += products(x[top : top + _BAND], x[top:])
    gram.triu_().add_(gram.triu(1).T)
    squares = gram.diagonal().clone()
    return gram.mul_(-2).add_(squares).add_(squares[:, None]).clamp_(min=0).div_(features.shape[1])


def distances(features: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    """The mean squared difference (N, M) of standardised features from each centre."""
    centres = arrays["centres"]
    if features.shape[0] > _STRIPE:
        found = centres.new_empty(len(features), len(centres), dtype=torch.float64)
        for start in range(0, len(features), _STRIPE):
            found[start : start + _STRIPE] = distances(features[start : start + _STRIPE], arrays)
        return found

    def summed(x: Tensor, c: Tensor) -> Tensor:
        squares = x.square().sum(1, keepdim=True) + c.square().sum(1)
        return torch.addmm(squares, x, c.T, alpha=-2).double()

    stripes = map(summed, _stripes(features, arrays), _stripes(centres, arrays))
    return total(stripes).clamp_(min=0).div_(features.shape[1])


@torch.enable_grad()
def class_lines(scores: Tensor, classes: Tensor, n_classes: int) -> Tensor:
    """Slopes and intercepts (2, classes) of a logistic regression on the score: the highest line
    wins. Unlike fixed cuts, it allows for predictions that shrink towards the mean."""
    std, mean = torch.std_mean(scores)
    std = std.clamp(min=1e-6)
    x = ((scores - mean) / std)[:, None]
    lines = torch.zeros(2, n_classes, dtype=scores.dtype, requires_grad=True)
    optimiser = torch.optim.LBFGS([lines], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = cross_entropy(x * lines[0] + lines[1], classes, reduction="sum")
        total = total + _PRIOR * lines.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    slopes, intercepts = lines.detach()
    return torch.stack([slopes / std, intercepts - slopes * mean / std])


def class_shares(scores: Tensor, lines: Tensor) -> Tensor:
    """The probability (N, classes) of each class."""
    slopes, intercepts = lines
    return torch.softmax(scores[:, None] * slopes + intercepts, 1)
