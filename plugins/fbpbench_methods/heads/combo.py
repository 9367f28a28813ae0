"""ComboLoss (Xu and Xiang): 2·|ŷ − y| + |Σ k·p_k − y| + a cross-entropy on the rounded score."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss

from fbpbench.api import Batch, Labels, Scale, Task, option
from fbpbench_methods.heads.scoring import ScoreHead, rated

_LEVELS = 5


@dataclass(frozen=True)
class Combo(ScoreHead):
    """The outputs are the score, then a logit for each of the five levels."""

    weights: tuple[float, float, float] = option(
        (2.0, 1.0, 1.0), "The weights of the L1, expectation and cross-entropy terms.", least=0
    )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        module = self.layers(n_features, 1 + _LEVELS)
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
