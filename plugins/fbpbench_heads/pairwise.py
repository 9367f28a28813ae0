"""The published losses on pairs of images: R3CNN's ranking, and order learning.

A set of P pairs is a tensor (P, 2) of row numbers. Other shapes: N faces, R references, G candidate
scores.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid, one_hot, relu, softplus

from fbpbench.api import Batch, Epoch, Labels, Part, Scale, Task, UserError, option
from fbpbench_heads.losses import BINS, ScoreHead, rated

Rule = Callable[[Tensor, Tensor], Tensor]
"""Whether each of the first rows may be paired with its second. The two broadcast."""

_ROUNDS = 30
_MARGIN = 3
_WIDTH = 64
_SLOPE, _BAND = 10, 2  # k and δ, as an independent rebuild of LMOL chose them
_CANDIDATES = 401


def matched(rows: Tensor, allowed: Rule, count: int) -> Tensor:
    """Pairs that use each of the rows about once, so that an epoch of pairs costs what any does.

    The rows are dealt into pairs again and again, and the allowed pairs are kept. A row that is
    left over takes any allowed partner among all `count` rows, or failing that any partner.
    """
    found = []
    for _ in range(_ROUNDS):
        rows = rows[torch.randperm(len(rows))]
        dealt, odd = rows[: len(rows) // 2 * 2].view(-1, 2), rows[len(rows) // 2 * 2 :]
        kept = allowed(dealt[:, 0], dealt[:, 1])
        found.append(dealt[kept])
        rows = torch.cat([dealt[~kept].flatten(), odd])
    everyone = torch.arange(count)
    for row in rows:
        partners = everyone[allowed(row, everyone) & (everyone != row)]
        partners = partners if len(partners) else everyone
        pair = torch.stack([row, partners[torch.randint(len(partners), ())]])
        found.append(pair[torch.randperm(2)][None])
    return torch.cat(found)


def in_batches(pairs: Tensor, size: int) -> list[Tensor]:
    """Batches of `size` rows in a random order. `chunk(2)` parts a batch into the pairs' sides."""
    shuffled = pairs[torch.randperm(len(pairs))]
    return [batch.T.flatten() for batch in shuffled.split(max(1, size // 2))]


@dataclass(frozen=True)
class Rank(ScoreHead):
    """R3CNN's loss (Lin, Liang and Jin): ½e_a² + ½e_b² + λ·R for each pair of faces a and b.

    The outputs are the score and a separate ranking layer's value. That layer is linear, so its
    reading r of two faces' difference is the difference of their values. It shapes the score only
    through what the two share: the hidden layer, or a backbone that is trained."""

    n_outputs = 2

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


def verdicts(gaps: Tensor, similar: float) -> Tensor:
    """For differences of scores: 0 is lower, 1 is similar, and 2 is higher."""
    return 1 + (gaps > similar).long() - (gaps < -similar).long()


def likeliest(said: Tensor, references: Tensor) -> Tensor:
    """The scores (N,) that best explain verdicts (N, R) against the references' scores (R,)."""
    candidates = torch.linspace(1, 5, _CANDIDATES).to(references)
    x = _SLOPE * (candidates - references[:, None])  # (R, G)
    lower, higher = logsigmoid(-x - _BAND), logsigmoid(x - _BAND)
    # σ(x + δ) − σ(x − δ) = σ(x + δ) · σ(δ − x) · (1 − exp(−2δ)), which has a stable logarithm.
    similar = logsigmoid(x + _BAND) + logsigmoid(_BAND - x) + math.log1p(-math.exp(-2 * _BAND))
    table = torch.stack([lower, similar, higher], 1).flatten(0, 1)  # (3R, G)
    return candidates[(one_hot(said, 3).flatten(1).to(table) @ table).argmax(1)]


class Comparing(nn.Module):
    """Its outputs are the score, then the embedding. Training does not need the score."""

    embeddings: Tensor
    scores: Tensor
    """The references' scores. A place that no reference fills has 0."""

    def __init__(self, trunk: Sequence[nn.Module], width: int, n_references: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(*trunk)
        # The two halves of a linear layer on the joined pair, so that each face is read once.
        self.first, self.second = nn.Linear(width, _WIDTH), nn.Linear(width, _WIDTH, bias=False)
        self.verdict = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, 3))
        self.register_buffer("embeddings", torch.zeros(n_references, width))
        self.register_buffer("scores", torch.zeros(n_references))

    def compare(self, a: Tensor, b: Tensor) -> Tensor:
        logits: Tensor = self.verdict(self.first(a) + self.second(b))
        return logits

    def forward(self, features: Tensor) -> Tensor:
        own, scores = self.trunk(features), features.new_zeros(len(features))
        if not self.training:
            filled = self.scores > 0
            references = self.embeddings[filled]
            said = [self.compare(block[:, None], references).argmax(2) for block in own.split(128)]
            scores = likeliest(torch.cat(said), self.scores[filled])
        return torch.cat([scores[:, None], own], 1)


@dataclass(frozen=True)
class Comparator(ScoreHead):
    """The part that UOL and LMOL share. A comparator says whether one face is rated lower than
    another, about the same, or higher. A new face is compared with reference faces from the
    training part, and gets the score that best explains the verdicts."""

    similar: float = option(0.2, "Scores this close, on 1 to 5, are similar.", least=0)
    references: int = option(10, "The most references in each 0.1 of the scale.", least=1, most=100)

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return Comparing(self.trunk(n_features), self.width(n_features), BINS * self.references)

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """The references are taken after each epoch."""

    def batches(self, labels: Labels, size: int, epoch: Epoch) -> Sequence[Tensor]:
        """A third of the pairs are similar, so the three verdicts are about equally common."""
        y, count = rated(labels), len(labels)
        near, far = torch.randperm(count).tensor_split([count // 3])

        def alike(a: Tensor, b: Tensor) -> Tensor:
            return verdicts(y[a] - y[b], self.similar) == 1

        pairs = matched(near, alike, count), matched(far, lambda a, b: ~alike(a, b), count)
        return in_batches(torch.cat(pairs), size)

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        assert isinstance(batch.module, Comparing)
        logits = batch.module.compare(*batch.outputs[:, 1:].chunk(2))
        gaps = torch.sub(*rated(batch.labels).chunk(2))
        return {"loss": cross_entropy(logits, verdicts(gaps, self.similar))}

    def after_epoch(
        self, module: nn.Module, features: Callable[[Tensor], Tensor], labels: Labels
    ) -> None:
        assert isinstance(module, Comparing)
        # The same real images in every epoch, in an order that owes nothing to their names.
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        real, y = order[~labels.synthetic[order]], rated(labels)
        bins = ((y[real] - 1) * (BINS / 4)).long().clamp(max=BINS - 1)
        rows = torch.cat([real[bins == place][: self.references] for place in range(BINS)])
        module.embeddings[: len(rows)] = module.trunk(features(rows))
        module.scores[: len(rows)] = y[rows].to(module.scores)
