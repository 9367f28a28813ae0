"""Heads that learn by gradient, and the layers of which every such head is made."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from fbpbench.api import (
    Batch,
    Extra,
    Labels,
    Part,
    Preset,
    Scale,
    Task,
    TrainableHead,
    Tune,
    UserError,
    option,
)


class Output(nn.Linear):
    """A head's last layer, which starts at zero."""

    def __init__(self, width: int, n_outputs: int) -> None:
        super().__init__(width, n_outputs)
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @classmethod
    def of(cls, head: nn.Module) -> Self:
        return next(layer for layer in head.modules() if isinstance(layer, cls))


class ScaledOutput(Output):
    """A last layer that starts at the training mean or the class shares, and works in units of the
    scores' deviation, so that one learning rate suits every rating scale."""

    centre: Tensor
    spread: Tensor
    adjustment = 0.0
    """How much of the classes' log shares is left out of the logits once training is over."""

    def __init__(self, width: int, n_classes: int | None) -> None:
        super().__init__(width, n_classes or 1)
        self.scores = n_classes is None
        self.register_buffer("centre", torch.zeros(self.out_features))
        self.register_buffer("spread", torch.ones(()))

    def forward(self, input: Tensor) -> Tensor:
        outputs = super().forward(input) * self.spread + self.centre
        if self.adjustment and not self.training:
            outputs = outputs - self.adjustment * self.centre
        return outputs[:, 0] if self.scores else outputs


@dataclass(frozen=True)
class NetworkHead(TrainableHead):
    """A trunk and a last layer. Unless a head says otherwise, its loss is the mean squared error
    of scores, or the cross-entropy of classes."""

    def trunk(self, n_features: int) -> list[nn.Module]:
        return []

    def width(self, n_features: int) -> int:
        """How many values the trunk gives."""
        return n_features

    def output(self, width: int, task: Task, scale: Scale) -> Output:
        return ScaledOutput(width, None if task == "regression" else len(scale.class_names))

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        # The last layer draws its random numbers first, on which the results depend.
        output = self.output(self.width(n_features), task, scale)
        return nn.Sequential(*self.trunk(n_features), output)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        output = ScaledOutput.of(module)
        if labels.task == "regression":
            output.centre.fill_(labels.target.mean())
            output.spread.fill_(labels.target.std())
        else:
            counts = labels.target.bincount(minlength=output.out_features) + 0.5
            output.centre.copy_((counts / counts.sum()).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (mse_loss if labels.task == "regression" else cross_entropy)(outputs, labels.target)


@dataclass(frozen=True)
class Classifier(NetworkHead):
    """A head that can classify, with two cheap ways to favour the rare classes. They are the
    controls for any augmenter that claims to help those."""

    _: KW_ONLY
    class_weights: float = option(
        0.0,
        "Weigh each class's loss by its share to the power of minus this; 1 evens them out.",
        least=0,
        most=1,
        added=True,
    )
    logit_adjustment: float = option(
        0.0,
        "When predicting, subtract this much of each class's log share from its logit.",
        least=0,
        most=2,
        added=True,
    )

    def check(self, part: Part) -> None:
        super().check(part)
        if part.task == "regression" and (self.class_weights or self.logit_adjustment):
            raise UserError(
                "head.class_weights and head.logit_adjustment need --task classification."
            )

    def output(self, width: int, task: Task, scale: Scale) -> Output:
        output = ScaledOutput(width, self.n_logits(task, scale))
        output.adjustment = self.logit_adjustment
        return output

    def n_logits(self, task: Task, scale: Scale) -> int | None:
        return None if task == "regression" else len(scale.class_names)

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        if not (self.class_weights or self.logit_adjustment):
            return super().terms(batch)
        output, logits, labels = ScaledOutput.of(batch.module), batch.outputs, batch.labels
        if not output.training:  # the epoch is chosen as it would be without the adjustment
            logits = logits + output.adjustment * output.centre
        targets, shares = self.targets(labels), output.centre.softmax(0)
        weights = shares**-self.class_weights / (shares ** (1 - self.class_weights)).sum()
        if targets.dim() == 1:
            targets = one_hot(targets, len(shares)).to(logits)
        reweighted = cross_entropy(logits, targets, weights) - cross_entropy(logits, targets)
        return {"loss": self.loss(logits, labels) + reweighted}

    def targets(self, labels: Labels) -> Tensor:
        """What the cross-entropy in `loss` compares the logits with."""
        return labels.target


def hidden_layer(n_features: int, width: int, before: float, after: float) -> list[nn.Module]:
    """`before` and `after` are rates of dropout."""
    return [nn.Dropout(before), nn.Linear(n_features, width), nn.ReLU(), nn.Dropout(after)]


@dataclass(frozen=True)
class Mlp(Classifier):
    spelling = "MLP"

    hidden: int = option(256, "The width of the hidden layer.", least=1, most=65_536)
    dropout: float = option(0.3, "The dropout rate of the hidden layer.", least=0, most=0.95)
    input_dropout: float = option(0.3, "The dropout rate of the features.", least=0, most=0.95)

    def trunk(self, n_features: int) -> list[nn.Module]:
        return hidden_layer(n_features, self.hidden, self.input_dropout, self.dropout)

    def width(self, n_features: int) -> int:
        return self.hidden


@dataclass(frozen=True)
class Linear(Classifier):
    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        if (preset, tune) != ("paper", "full"):
            return {}
        return {  # FBP-GAN's classifier (§4.2)
            "optimiser": "sgd",
            "lr": 0.0125,
            "weight_decay": 1e-4,
            "epochs": 45,
            "patience": None,
            "scale_inputs": False,
        }


@dataclass(frozen=True)
class HistogramHead(NetworkHead):
    """A head that learns how the raters' votes are spread. Unless it says otherwise, its outputs
    are a logit for each rating, a score is their mean, and a class is their mode."""

    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        super().check(part)
        if any(sample.histogram is None for sample in part.samples):
            raise UserError(
                "This head learns each image's rating histogram, and this dataset has none. "
                "They come from single ratings, such as SCUT-FBP5500's All_Ratings.xlsx."
            )

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        shares = outputs.softmax(1)
        return shares @ outputs.new_tensor(scale.ratings) if task == "regression" else shares

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        return outputs.softmax(1)


def histograms(labels: Labels) -> Tensor:
    assert labels.histograms is not None
    return labels.histograms


@dataclass(frozen=True)
class Ldl(HistogramHead, Mlp):
    """Label distribution learning, by cross-entropy."""

    spelling = "LDL"

    score_weight: float = option(
        1.0, "The weight in the loss of the predicted score's squared error.", least=0
    )

    def check(self, part: Part) -> None:
        super().check(part)
        if part.task == "classification" and len(part.scale.class_names) != len(part.scale.ratings):
            raise UserError(
                "The head 'ldl' classifies only where there is a class for each rating."
            )

    def n_logits(self, task: Task, scale: Scale) -> int:
        return len(scale.ratings)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        ScaledOutput.of(module).centre.copy_((histograms(labels).mean(0) + 1e-4).log())

    def targets(self, labels: Labels) -> Tensor:
        return histograms(labels)

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        ratings, votes = outputs.new_tensor(labels.scale.ratings), histograms(labels)
        error = mse_loss(outputs.softmax(1) @ ratings, votes @ ratings)
        return cross_entropy(outputs, votes) + self.score_weight * error
