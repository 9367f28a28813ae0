"""Heads that learn by gradient: mean squared error for scores, cross-entropy for classes."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from fbpbench.api import (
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
    """The last layer. It starts at the training mean or the class shares, and works in units of
    the scores' deviation, so one learning rate suits every rating scale."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, n_classes: int | None) -> None:
        super().__init__(width, n_classes or 1)
        self.scores = n_classes is None
        self.register_buffer("centre", torch.zeros(self.out_features))
        self.register_buffer("spread", torch.ones(()))
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @classmethod
    def for_task(cls, width: int, task: Task, scale: Scale) -> "Output":
        return cls(width, None if task == "regression" else len(scale.class_names))

    @classmethod
    def of(cls, head: nn.Module) -> "Output":
        return next(layer for layer in head.modules() if isinstance(layer, cls))

    def forward(self, input: Tensor) -> Tensor:
        outputs = super().forward(input) * self.spread + self.centre
        return outputs[:, 0] if self.scores else outputs


@dataclass(frozen=True)
class _Neural(TrainableHead):
    @abstractmethod
    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Sequential: ...

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        output = Output.of(module)
        if labels.task == "regression":
            output.centre.fill_(labels.target.mean())
            output.spread.fill_(labels.target.std())
        else:
            counts = labels.target.bincount(minlength=output.out_features) + 0.5
            output.centre.copy_((counts / counts.sum()).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (mse_loss if labels.task == "regression" else cross_entropy)(outputs, labels.target)


@dataclass(frozen=True)
class Mlp(_Neural):
    hidden: int = option(256, "The width of the hidden layer.", least=1, most=65_536)
    dropout: float = option(0.3, "The dropout rate of the hidden layer.", least=0, most=0.95)
    input_dropout: float = option(0.3, "The dropout rate of the features.", least=0, most=0.95)

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Sequential:
        return self.layers(n_features, Output.for_task(self.hidden, task, scale))

    def layers(self, n_features: int, output: Output) -> nn.Sequential:
        return nn.Sequential(
            nn.Dropout(self.input_dropout),
            nn.Linear(n_features, self.hidden),
            nn.ReLU(),
            nn.Dropout(self.dropout),
            output,
        )


@dataclass(frozen=True)
class Linear(_Neural):
    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Sequential:
        return nn.Sequential(Output.for_task(n_features, task, scale))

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
class Ldl(Mlp):
    """Label distribution learning. A score is the histogram's mean, and a class its mode."""

    score_weight: float = option(
        1.0, "The weight in the loss of the predicted score's squared error.", least=0
    )

    def wants(self) -> frozenset[Extra]:
        return frozenset({"histograms"})

    def check(self, part: Part) -> None:
        if any(sample.histogram is None for sample in part.samples):
            raise UserError(
                "The head 'ldl' learns each image's rating histogram, and this dataset has none. "
                "They come from single ratings, such as SCUT-FBP5500's All_Ratings.xlsx."
            )
        if part.task == "classification" and len(part.scale.class_names) != len(part.scale.ratings):
            raise UserError(
                "The head 'ldl' classifies only where there is a class for each rating."
            )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Sequential:
        return self.layers(n_features, Output(self.hidden, len(scale.ratings)))

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        assert labels.histograms is not None
        Output.of(module).centre.copy_((labels.histograms.mean(0) + 1e-4).log())

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        assert labels.histograms is not None
        ratings = outputs.new_tensor(labels.scale.ratings)
        error = mse_loss(outputs.softmax(1) @ ratings, labels.histograms @ ratings)
        return cross_entropy(outputs, labels.histograms) + self.score_weight * error

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        shares = outputs.softmax(1)
        return shares @ outputs.new_tensor(scale.ratings) if task == "regression" else shares

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor:
        return outputs.softmax(1)
