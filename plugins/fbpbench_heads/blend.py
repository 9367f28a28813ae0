"""The mean of a kernel and some small networks, which all learn how the votes are spread.

A score is nearly linear in the features, but the share of raters at each rating is not. Learning
the shares finds what sets apart the faces at the ends of the scale. Shapes: N samples, M centres.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fbpbench.api import Extra, Fit, InnerSplit, Labels, Part, Presets, UserError, option
from fbpbench_heads import vote_networks
from fbpbench_heads.columns import centred
from fbpbench_heads.kernel import Kernel, distances
from fbpbench_heads.kernel_solvers import Exact, Solver
from fbpbench_heads.score_classes import class_lines, class_shares
from fbpbench_heads.vote_networks import LEVELS

_SEARCHED = 2000  # samples that choose γ and the penalty; the time grows with the cube
_MENDING_GAMMA, _MENDING_PENALTY = 1.0, 0.5


@dataclass(frozen=True)
class Blend(Kernel):
    presets: ClassVar[Presets] = {"demo": {"epochs": 4}}

    networks: int = option(1, "How many networks to average.", least=0, most=100)
    epochs: int = option(20, "Each network's passes over the training part.", least=1)
    kernel_share: float = option(0.5, "The kernel's weight beside the networks.", least=0, most=1)

    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        scored = all(sample.score is not None for sample in part.samples)
        if not scored or (part.task == "classification" and not part.scale.classes_ordered):
            raise UserError(
                "The head 'blend' needs scores, and classes that follow their order. Use 'kernel'."
            )

    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit:
        arrays, problem = self.problem(features, labels)
        scores, votes, arrays["levels"] = _on_levels(labels)
        real = ~labels.synthetic
        few = torch.zeros_like(real)
        few[real.nonzero()[torch.randperm(int(real.sum()))[:_SEARCHED], 0]] = True
        best = self.search(problem.rows(few), centred(scores[few]), labels.groups[few])

        y = torch.cat([scores[:, None], votes], 1)
        arrays["weights"], arrays["bias"] = problem.solve(y, best.gamma, best.penalty)
        left_out = problem.rows(real).leaving_out(
            best.gamma, [best.penalty], centred(y[real]), labels.groups[real]
        )
        unseen = y[real] - left_out(best.penalty)  # as a test image would be predicted
        arrays |= _mending(unseen[: self.exact_limit], scores[real][: self.exact_limit])
        if labels.task == "classification":
            n_classes = len(labels.scale.class_names)
            arrays["lines"] = class_lines(_mended(unseen, arrays), labels.target[real], n_classes)
        if self.networks:
            arrays |= self._networks(problem, scores, votes)
        return Fit(arrays, {"gamma": best.gamma, "penalty": best.penalty})

    def predict(self, fit: Fit, features: Tensor) -> Tensor:
        arrays, apart = fit.arrays, distances(features, fit.arrays)
        kernel = (-fit.chosen["gamma"] * apart).exp_()
        scores = _mended(kernel @ arrays["weights"] + arrays["bias"], arrays)
        if self.networks:
            learnt = vote_networks.scores(vote_networks.placed(apart, arrays), arrays)
            scores = learnt.double().lerp(scores, self.kernel_share)
        if "lines" in arrays:
            return class_shares(scores, arrays["lines"])
        return arrays["levels"][0] + arrays["levels"][1] * scores

    def _networks(self, problem: Solver, scores: Tensor, votes: Tensor) -> dict[str, Tensor]:
        axes = vote_networks.principal_axes(problem.among_centres)
        inputs = vote_networks.placed(problem.to_centres, axes)
        return axes | vote_networks.trained(inputs, scores, votes, self.networks, self.epochs)


def _on_levels(labels: Labels) -> tuple[Tensor, Tensor, Tensor]:
    """The scores on a scale of 0 to 4, the share of the votes (N, 5) at each whole number of it,
    and that scale's lowest score and step. Without histograms, a score is its image's only vote."""
    assert labels.scores is not None
    scores = labels.scores.double()
    ratings = scores if labels.histograms is None else scores.new_tensor(labels.scale.ratings)
    lowest = ratings.min()
    step = (ratings.max() - lowest).clamp(min=1e-9) / (LEVELS - 1)
    # A rating between two levels is shared by them, which keeps the mean.
    shares = (1 - ((ratings[:, None] - lowest) / step - torch.arange(LEVELS)).abs()).clamp(min=0)
    votes = shares if labels.histograms is None else labels.histograms.double() @ shares
    return (scores - lowest) / step, votes, torch.stack([lowest, step])


def _mending(unseen: Tensor, scores: Tensor) -> dict[str, Tensor]:
    """A second kernel, from the first one's predicted votes to the error of its score."""
    votes = unseen[:, 1:]
    problem = Exact(torch.cdist(votes, votes).square())
    weights, bias = problem.solve(scores - unseen[:, 0], _MENDING_GAMMA, _MENDING_PENALTY)
    return {"mending.votes": votes, "mending.weights": weights, "mending.bias": bias}


def _mended(predicted: Tensor, arrays: Mapping[str, Tensor]) -> Tensor:
    kernel = torch.cdist(predicted[:, 1:], arrays["mending.votes"]).square_()
    error = kernel.mul_(-_MENDING_GAMMA).exp_() @ arrays["mending.weights"] + arrays["mending.bias"]
    return predicted[:, 0] + error[:, 0]
