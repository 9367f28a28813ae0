"""Kernel ridge regression with the kernel exp(−γ · d² / features). Shapes: N samples, M centres."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import Fit, FittedHead, InnerSplit, Labels, option
from fbpbench_heads.columns import centred, moments, target_columns
from fbpbench_heads.leave_out import Spectrum
from fbpbench_heads.score_classes import class_lines

_GAMMAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_FIRST_GAMMA = 3  # where the search starts
_PENALTIES = torch.logspace(-4, 2, 13, dtype=torch.float64)


@dataclass(frozen=True)
class _Trial:
    loss: float
    gamma: float
    penalty: float
    errors: Tensor


@dataclass(frozen=True)
class _Problem:
    """Exact if every sample is a centre. Otherwise Nyström's approximation, in which a sample's
    features are its kernel values at the centres, whitened."""

    to_centres: Tensor  # squared distances (N, M)
    among_centres: Tensor | None  # (M, M), or None if exact

    def rows(self, kept: Tensor) -> "_Problem":
        if self.among_centres is None:
            return _Problem(self.to_centres[kept][:, kept], None)
        return _Problem(self.to_centres[kept], self.among_centres)

    def spectrum(self, gamma: float) -> Spectrum:
        kernel = centred((-gamma * self.to_centres).exp())
        if self.among_centres is None:
            return Spectrum.of_gram(centred(kernel.T))
        return Spectrum.of_features(kernel @ self._whitening(gamma))

    def solve(self, y: Tensor, gamma: float, penalty: float) -> tuple[Tensor, Tensor]:
        """The weights (M, C) of the centres, and the intercept (C,)."""
        kernel = (-gamma * self.to_centres).exp()
        if self.among_centres is None:
            weights = _ridge(centred(centred(kernel).T), centred(y), penalty)
        else:
            whitening = self._whitening(gamma)
            x = centred(kernel) @ whitening
            weights = whitening @ _ridge(x.T @ x, x.T @ centred(y), penalty)
        return weights, y.mean(0) - kernel.mean(0) @ weights

    def _whitening(self, gamma: float) -> Tensor:
        assert self.among_centres is not None
        spectrum = Spectrum.of_gram((-gamma * self.among_centres).exp())
        return spectrum.vectors / spectrum.values.sqrt()


@dataclass(frozen=True)
class Kernel(FittedHead):
    gamma: float | None = option(None, "The width's γ; none chooses by leave-one-out.", least=1e-6)
    penalty: float | None = option(None, "none chooses it by leave-one-out.", least=1e-8)
    exact_limit: int = option(8000, "Above this many samples, approximate.", least=1)
    centres: int = option(3000, "How many samples the approximation is built on.", least=1)

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        mean, std = moments(features)
        exact = len(features) <= self.exact_limit
        centres = features if exact else features[torch.randperm(len(features))[: self.centres]]
        arrays = {"mean": mean, "std": std, "centres": centres}
        among = None if exact else _distances(centres, arrays)
        problem = _Problem(_distances(features, arrays), among)

        scores = (
            labels.scores if labels.scale.classes_ordered or labels.task == "regression" else None
        )
        y = target_columns(labels) if scores is None else scores.double()[:, None]
        # Chosen on real samples alone: a synthetic one may resemble the sample that is left out.
        real = ~labels.synthetic
        best = self._search(problem.rows(real), centred(y[real]), labels.groups[real])
        arrays["weights"], arrays["bias"] = problem.solve(y, best.gamma, best.penalty)
        if labels.task == "classification" and scores is not None:
            unseen = (y[real] - best.errors)[:, 0]  # as spread as the scores of test images are
            arrays["lines"] = class_lines(
                unseen, labels.target[real], len(labels.scale.class_names)
            )
        chosen = {"gamma": best.gamma, "penalty": best.penalty, "exact": exact}
        return Fit(arrays, chosen | {"learns": "classes" if scores is None else "scores"})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        kernel = (-fit.chosen["gamma"] * _distances(features, dict(fit.arrays))).exp()
        outputs: Tensor = kernel @ fit.arrays["weights"] + fit.arrays["bias"]
        if "lines" in fit.arrays:
            slopes, intercepts = fit.arrays["lines"]
            return torch.softmax(outputs * slopes + intercepts, 1)
        return outputs[:, 0] if fit.chosen["learns"] == "scores" else outputs

    def _search(self, problem: _Problem, y: Tensor, groups: Tensor) -> _Trial:
        """One decomposition tries every penalty. The width moves downhill along its grid."""
        penalties = _PENALTIES if self.penalty is None else _PENALTIES.new_tensor([self.penalty])

        def attempt(gamma: float) -> _Trial:
            errors = problem.spectrum(gamma).leave_out(y, penalties, groups)
            loss, index = errors.square().mean((1, 2)).min(0)
            return _Trial(float(loss), gamma, float(penalties[index]), errors[index])

        best = attempt(self.gamma or _GAMMAS[_FIRST_GAMMA])
        for way in (
            () if self.gamma else (_GAMMAS[_FIRST_GAMMA + 1 :], _GAMMAS[_FIRST_GAMMA - 1 :: -1])
        ):
            for gamma in way:
                if (trial := attempt(gamma)).loss >= best.loss:
                    break
                best = trial
            if best.gamma in way:
                break
        return best


def _distances(features: Tensor, arrays: dict[str, Tensor]) -> Tensor:
    """The mean squared difference (N, M) of standardised features from each centre."""
    centres = (arrays["centres"].double() - arrays["mean"]) / arrays["std"]
    blocks = ((block.double() - arrays["mean"]) / arrays["std"] for block in features.split(4096))
    return torch.cat([torch.cdist(x, centres).square_() for x in blocks]) / features.shape[1]


def _ridge(gram: Tensor, y: Tensor, penalty: float) -> Tensor:
    gram.diagonal().add_(penalty)
    return torch.cholesky_solve(y, torch.linalg.cholesky(gram))
