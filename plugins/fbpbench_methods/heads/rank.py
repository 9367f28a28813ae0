"""R3CNN's loss (Lin, Liang and Jin): ½e_a² + ½e_b² + λ·R for each pair of faces a and b."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from fbpbench.api import Batch, Epoch, Labels, Part, Scale, Task, UserError, option
from fbpbench_methods.heads.pairs import in_batches, matched
from fbpbench_methods.heads.scoring import ScoreHead, rated

_MARGIN = 3


@dataclass(frozen=True)
class Rank(ScoreHead):
    """The outputs are the score and a separate ranking layer's value. That layer is linear, so its
    reading r of two faces' difference is the difference of their values. It shapes the score only
    through what the two share: the hidden layer, or a backbone that is trained."""

    ranking: Literal["hinge", "lsep"] = option("hinge", "The ranking term R.")
    weight: float = option(0.1, "Its weight λ; 2 for lsep.", least=0)
    same: str | None = option("gender", "The attribute that a pair shares; none pairs any faces.")
    gap: float = option(1.0, "The most that a pair's scores differ by, on 1 to 5.", least=1e-6)
    plain: float = option(
        0.0, "The share of the epochs, at the start, with squared error alone.", least=0, most=1
    )

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"weight": 2.0} if given.get("ranking") == "lsep" else {}

    def check(self, part: Part) -> None:
        super().check(part)
        if self.same and self.same not in part.scale.subgroups:
            raise UserError(
                f"The head 'rank' pairs faces of the same {self.same}, which this dataset does not "
                f"give. Set head.same to {' or '.join([*part.scale.subgroups, 'none'])}."
            )

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.layers(n_features, 2)

    def batches(self, labels: Labels, size: int, epoch: Epoch) -> Sequence[Tensor] | None:
        if not self._ranks_in(epoch):
            return None
        y, count = rated(labels), len(labels)
        codes = labels.subgroups[self.same] if self.same else torch.zeros(count)

        def allowed(a: Tensor, b: Tensor) -> Tensor:
            return (codes[a] == codes[b]) & (y[a] != y[b]) & ((y[a] - y[b]).abs() <= self.gap)

        return in_batches(matched(torch.arange(count), allowed, count), size)

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        y = rated(batch.labels)
        squared = (batch.outputs[:, 0] - y).square().mean()  # for pairs, ½e_a² + ½e_b²
        if not self._ranks_in(batch.epoch):
            return {"regression": squared / 2}
        agreement = torch.sub(*y.chunk(2)).sign() * torch.sub(*batch.outputs[:, 1].chunk(2))  # t·r
        faults = relu(_MARGIN - agreement) if self.ranking == "hinge" else softplus(-agreement)
        return {"regression": squared, "ranking": self.weight * faults.mean()}

    def _ranks_in(self, epoch: Epoch) -> bool:
        return epoch.number > round(self.plain * epoch.total)
