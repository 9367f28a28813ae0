"""Losses on each image's error e alone: squared error, and the robust losses of CNN-ER."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from fbpbench.api import Batch, Epoch, Labels, Scale, Task, option
from fbpbench_methods.heads.scoring import ScoreHead, rated


@dataclass(frozen=True)
class Squared(ScoreHead):
    control: ClassVar[str | None] = None

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.layers(n_features, 1)

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        return (outputs[:, 0] - rated(labels)).square().mean() / 2


@dataclass(frozen=True)
class Robust(ScoreHead):
    kind: Literal["smooth-l1", "huber", "tukey"] = option("smooth-l1", "The loss.")
    start: float = option(0.7, "The threshold β at the start; 2 for tukey.", least=1e-6)
    end: float = option(0.3, "β in the last epoch; 1 for tukey.", least=1e-6)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"start": 2.0, "end": 1.0} if given.get("kind") == "tukey" else {}

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.layers(n_features, 1)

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
