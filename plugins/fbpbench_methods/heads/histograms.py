"""Losses on the histogram h of an image's ratings: Fan et al.'s, and 2D-FAP's (Liu et al.)."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from fbpbench.api import Batch, Extra, Labels, Part, Scale, Task, UserError, option
from fbpbench_methods.heads.scoring import ScoreHead, from_five, last_bias, rated, to_five

_BINS = 40  # one for each 0.1 from 1 to 5


@dataclass(frozen=True)
class _OfHistograms(ScoreHead):
    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        super().check(part)
        if any(sample.histogram is None for sample in part.samples):
            raise UserError(
                "This head's loss needs the single ratings of each image, as in SCUT-FBP5500's "
                "All_Ratings.xlsx. This dataset gives only their means."
            )


@dataclass(frozen=True)
class Histogram(_OfHistograms):
    """The outputs are the logits of p. The loss is Σ (h_k − p_k)², and the score Σ k·p_k."""

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.layers(n_features, len(scale.ratings))

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        last_bias(module).copy_(_histograms(labels).mean(0).clamp(min=1e-4).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (_histograms(labels) - outputs.softmax(1)).square().sum(1).mean()

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return self.distribution(outputs, scale) @ outputs.new_tensor(scale.ratings)

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        return outputs.softmax(1)


@dataclass(frozen=True)
class Dual(_OfHistograms):
    """p is the outputs' sigmoid over 40 bins, and P its sum over each rating's bins. The loss is
    mean‖p − q‖ + mean‖P − h‖ + Σ (exp|e| − 1), where the last sum is over the batch."""

    flatten: bool = option(
        True,
        "Pass the target q through a sigmoid, as the authors' code does. It is then near flat.",
    )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.layers(n_features, _BINS)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """p starts flat, with its mean in the middle of the scale."""

    def target(self, labels: Labels) -> Tensor:
        """q (N, bins): each bin's mass under a Laplace law with the ratings' mean and deviation."""
        y, h = rated(labels)[:, None], _histograms(labels)
        ratings = to_five(h.new_tensor(labels.scale.ratings), labels.scale)
        variance = (h * (ratings - (h @ ratings)[:, None]).square()).sum(1, keepdim=True)
        law = torch.distributions.Laplace(y, (variance / 2).sqrt().clamp(min=1e-3))
        q = normalize(law.cdf(_edges(h)).diff(), p=1)
        return normalize(q.sigmoid(), p=1) if self.flatten else q

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        labels, outputs = batch.labels, batch.outputs
        by_rating = self.distribution(outputs, labels.scale)
        return {
            "bins": (_shares(outputs) - self.target(labels)).norm(dim=1).mean(),
            "ratings": (by_rating - _histograms(labels)).norm(dim=1).mean(),
            "score": (_score(outputs) - rated(labels)).abs().expm1().sum(),
        }

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return from_five(_score(outputs), scale)

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        """Each bin counts for its nearest rating: 5, 10, 10, 10 and 5 bins for five ratings."""
        ratings = to_five(outputs.new_tensor(scale.ratings), scale)
        nearest = (_centres(outputs)[:, None] - ratings).abs().argmin(1)
        return _shares(outputs) @ one_hot(nearest, len(ratings)).to(outputs)


def _histograms(labels: Labels) -> Tensor:
    assert labels.histograms is not None
    return labels.histograms


def _edges(like: Tensor) -> Tensor:
    return torch.linspace(1, 5, _BINS + 1).to(like)


def _centres(like: Tensor) -> Tensor:
    return _edges(like)[1:] - 2 / _BINS


def _shares(outputs: Tensor) -> Tensor:
    # The sigmoids over their sum, in a form that survives when all of them are tiny.
    return nn.functional.logsigmoid(outputs).softmax(1)


def _score(outputs: Tensor) -> Tensor:
    return _shares(outputs) @ _centres(outputs)
