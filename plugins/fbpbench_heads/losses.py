"""The published losses on single images, as heads that differ only in their loss.

The losses have thresholds and bins for ratings from 1 to 5. Any other scale is mapped onto that
one for the loss, and predictions are mapped back. y is an image's score, e the error of its
prediction, and h the histogram of its ratings.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss, normalize, one_hot

from fbpbench.api import (
    Batch,
    Epoch,
    Labels,
    Part,
    Preset,
    Scale,
    Task,
    Tune,
    UserError,
    option,
)
from fbpbench_heads.neural import HistogramHead, NetworkHead, Output, hidden_layer, histograms

_LEVELS = 5
BINS = 40  # one for each 0.1 from 1 to 5


def to_five(scores: Tensor, scale: Scale) -> Tensor:
    low, high = scale.score_range or (1, 5)
    return 1 + (scores - low) * (4 / (high - low))


def from_five(scores: Tensor, scale: Scale) -> Tensor:
    low, high = scale.score_range or (1, 5)
    return low + (scores - 1) * ((high - low) / 4)


def rated(labels: Labels) -> Tensor:
    """The scores, from 1 to 5."""
    return to_five(labels.target, labels.scale)


@dataclass(frozen=True)
class ScoreHead(NetworkHead):
    """Unless a head says otherwise, column 0 of its outputs is the score, from 1 to 5."""

    control: ClassVar[str | None] = "squared"
    n_outputs: ClassVar[int] = 1

    hidden: int = option(256, "The hidden layer's width; 0 is none.", least=0, most=65_536)
    dropout: float = option(0.3, "The dropout before and after a hidden layer.", least=0, most=0.95)

    def check(self, part: Part) -> None:
        if part.task != "regression":
            raise UserError("This head's loss is for scores, so it needs --task regression.")
        low, high = part.scale.score_range or (1, 5)
        if low == high:
            raise UserError(
                "Every training image has the same score, so there is nothing to learn."
            )

    def trunk(self, n_features: int) -> list[nn.Module]:
        if not self.hidden:
            return []
        return hidden_layer(n_features, self.hidden, self.dropout, self.dropout)

    def width(self, n_features: int) -> int:
        return self.hidden or n_features

    def output(self, width: int, task: Task, scale: Scale) -> Output:
        return Output(width, self.n_outputs)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """The score starts at the mean. Tukey's loss has no gradient far from it."""
        Output.of(module).bias.data[0] = rated(labels).mean()

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return from_five(outputs[:, 0], scale)

    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        return {"stop_on": "metric"}  # the one rule that means the same under every loss


@dataclass(frozen=True)
class Squared(ScoreHead):
    control: ClassVar[str | None] = None

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (outputs[:, 0] - rated(labels)).square().mean() / 2


@dataclass(frozen=True)
class Robust(ScoreHead):
    """The robust losses of CNN-ER, whose threshold β shrinks from epoch to epoch."""

    kind: Literal["smooth-l1", "huber", "tukey"] = option("smooth-l1", "The loss.")
    start: float = option(0.7, "The threshold β at the start; 2 for tukey.", least=1e-6)
    end: float = option(0.3, "β in the last epoch; 1 for tukey.", least=1e-6)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"start": 2.0, "end": 1.0} if given.get("kind") == "tukey" else {}

    def threshold(self, epoch: Epoch) -> float:
        cosine = math.cos(math.pi * epoch.number / epoch.total)
        return self.end + (self.start - self.end) * (1 + cosine) / 2

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        e, beta = (batch.outputs[:, 0] - rated(batch.labels)).abs(), self.threshold(batch.epoch)
        if self.kind == "tukey":
            losses = beta**2 / 6 * (1 - (1 - (e / beta).clamp(max=1) ** 2) ** 3)
        elif self.kind == "huber":
            losses = nn.functional.huber_loss(e, torch.zeros_like(e), "none", beta)
        else:  # not torch's smooth L1, which divides the square by β
            losses = torch.where(e <= beta, e**2 / 2, e + beta**2 / 2 - beta)
        return {"loss": losses.mean()}


@dataclass(frozen=True)
class Combo(ScoreHead):
    """ComboLoss (Xu and Xiang): 2·|e| + |Σ k·p_k − y| + a cross-entropy on the rounded score.
    The outputs are the score, then a logit for each of the five levels."""

    n_outputs = 1 + _LEVELS

    weights: tuple[float, float, float] = option(
        (2.0, 1.0, 1.0), "The weights of the L1, expectation and cross-entropy terms.", least=0
    )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        module = super().module(n_features, task, scale)
        module.register_buffer("class_weights", torch.ones(_LEVELS))
        return module

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        super().prepare(module, labels)
        counts = _classes(labels).bincount(minlength=_LEVELS).clamp(min=1)
        module.get_buffer("class_weights").copy_(counts.max() / counts)

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        y, scores, logits = rated(batch.labels), batch.outputs[:, 0], batch.outputs[:, 1:]
        expected = logits.softmax(1) @ torch.arange(1, _LEVELS + 1).to(logits)
        entropy = cross_entropy(
            logits, _classes(batch.labels), batch.module.get_buffer("class_weights")
        )
        return {
            "regression": self.weights[0] * l1_loss(scores, y),
            "expectation": self.weights[1] * l1_loss(expected, y),
            "classification": self.weights[2] * entropy,
        }


def _classes(labels: Labels) -> Tensor:
    return rated(labels).round().long() - 1


@dataclass(frozen=True)
class Histogram(HistogramHead, ScoreHead):
    """Fan et al.'s Σ (h_k − p_k)². The outputs are the logits of p, and the score is Σ k·p_k."""

    def output(self, width: int, task: Task, scale: Scale) -> Output:
        return Output(width, len(scale.ratings))

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        Output.of(module).bias.data.copy_(histograms(labels).mean(0).clamp(min=1e-4).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (histograms(labels) - outputs.softmax(1)).square().sum(1).mean()


@dataclass(frozen=True)
class Dual(HistogramHead, ScoreHead):
    """2D-FAP's mean‖p − q‖ + mean‖P − h‖ + Σ (exp|e| − 1), where the last sum is over the batch.
    p is the outputs' sigmoid over 40 bins, and P its sum over each rating's bins."""

    n_outputs = BINS

    flatten: bool = option(
        True,
        "Pass the target q through a sigmoid, as the authors' code does. It is then near flat.",
    )
    last_dropout: float = option(
        0.0, "A dropout of its own before the last layer.", least=0, most=0.95, added=True
    )

    def trunk(self, n_features: int) -> list[nn.Module]:
        layers = super().trunk(n_features)
        if self.last_dropout:  # an idle layer would change the names of the stored weights
            layers.append(nn.Dropout(self.last_dropout))
        return layers

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """p starts flat, with its mean in the middle of the scale."""

    def target(self, labels: Labels) -> Tensor:
        """q (N, bins): each bin's mass under a Laplace law with the ratings' mean and deviation."""
        y, h = rated(labels)[:, None], histograms(labels)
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
            "ratings": (by_rating - histograms(labels)).norm(dim=1).mean(),
            "score": (_score(outputs) - rated(labels)).abs().expm1().sum(),
        }

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return from_five(_score(outputs), scale)

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        """Each bin counts for its nearest rating: 5, 10, 10, 10 and 5 bins for five ratings."""
        ratings = to_five(outputs.new_tensor(scale.ratings), scale)
        nearest = (_centres(outputs)[:, None] - ratings).abs().argmin(1)
        return _shares(outputs) @ one_hot(nearest, len(ratings)).to(outputs)


def _edges(like: Tensor) -> Tensor:
    return torch.linspace(1, 5, BINS + 1).to(like)


def _centres(like: Tensor) -> Tensor:
    return _edges(like)[1:] - 2 / BINS


def _shares(outputs: Tensor) -> Tensor:
    # The sigmoids over their sum, in a form that survives when all of them are tiny.
    return nn.functional.logsigmoid(outputs).softmax(1)


def _score(outputs: Tensor) -> Tensor:
    return _shares(outputs) @ _centres(outputs)
