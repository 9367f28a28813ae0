"""The training loop of a trainable head, on frozen features or behind a backbone."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fbpbench import progress
from fbpbench.api import Batch, Epoch, Fit, InnerSplit, Labels, TrainableHead
from fbpbench.config.train_options import FinetuneOptions, LoopOptions
from fbpbench.hardware import Hardware
from fbpbench.training.loop.network import Network
from fbpbench.training.loop.optimiser import optimiser_for, set_rates
from fbpbench.training.loop.steps import LongSteps
from fbpbench.training.loop.stopping import BestEpoch, FairPredictions, metric_for, shortfall
from fbpbench.training.outputs import checked, checked_batches, checked_terms, prediction_shape

_MIN_BATCHES = 16  # on few frozen features, batches shrink so that an epoch still learns something


@dataclass(frozen=True)
class BatchInput:
    """What the network is given for a batch, with the labels that then go with it."""

    inputs: Tensor
    labels: Labels
    beside: Mapping[str, Any] = field(default_factory=dict)
    known: Mapping[str, Tensor] = field(default_factory=dict)
    """The outputs of the backbone's frozen blocks, by name, if they were computed before."""


class BatchReader(Protocol):
    def __call__(self, rows: Tensor, labels: Labels, /, training: bool) -> BatchInput:
        """`labels` are those of the rows."""


class Learner(LongSteps):
    """One step is an epoch. It keeps the weights of the epoch that validates best, or of the last
    epoch if there are no validation rows or no patience.

    Given the validation rows as two `halves`, it also makes `FairPredictions` for them. `coming`
    is told each batch's rows a batch early.
    """

    def __init__(
        self,
        network: Network,
        head: TrainableHead,
        inputs: BatchReader,
        labels: Labels,
        rows: InnerSplit,
        options: LoopOptions,
        hardware: Hardware,
        halves: Sequence[Tensor] = (),
        coming: Callable[[Tensor], None] = lambda rows: None,
    ) -> None:
        self.network = network.to(hardware.device)
        self.head, self.inputs, self.rows, self.halves = head, inputs, rows, halves
        self.options, self.hardware, self.coming = options, hardware, coming
        self.labels = labels
        self._on_device = labels.map(lambda tensor: tensor.to(hardware.device))
        self.optimiser = optimiser_for(network, options)
        self.scaler = hardware.gradient_scaler()
        self.candidate = deepcopy(network) if options.average else network
        self.product = deepcopy(network)
        self._held = options.frozen_epochs if isinstance(options, FinetuneOptions) else 0
        self.best = BestEpoch(options.patience if len(rows.validation) else None, self._held)
        shapes = [prediction_shape(len(half), labels.task, labels.scale) for half in halves]
        self.fair = FairPredictions(options.patience, shapes, self._held)
        self.parts = {
            "network": network,
            "optimiser": self.optimiser,
            "gradient_scaler": self.scaler,
            "average": self.candidate if options.average else nn.Identity(),
            "product": self.product,
            "best": self.best,
            "fair": self.fair,
        }
        self.latest: dict[str, float] = {}  # the last epoch's curves, and its validation score
        self._taken = 0  # the batches of the present epoch that are done
        self._sums: dict[str, Tensor | float] = {}  # and the sums of their loss terms

    def settled(self) -> bool:
        """Whether no later epoch could be chosen."""
        return self.best.settled and self.fair.settled

    def fit(self) -> Fit:
        return Fit(self.product.cpu().state_dict(), {"epoch": int(self.best.epoch)})

    def position(self) -> Mapping[str, Any]:
        return {"taken": self._taken, "sums": {k: float(v) for k, v in self._sums.items()}}

    def resume(self, position: Mapping[str, Any]) -> None:
        self._taken, self._sums = position["taken"], dict(position["sums"])

    def step(self, index: int) -> Mapping[str, float]:
        epoch = Epoch(index + 1, self.options.epochs)
        values, fault, score = self._epoch(epoch), 0.0, dict[str, float]()
        self.candidate.eval()
        with torch.no_grad():
            self.head.after_epoch(self.candidate.head, self._features, self._of(self.rows.fit))
            if len(self.rows.validation):
                fault, score = self._validate(epoch)
                values |= {"validation_loss": fault} if self.options.stop_on == "loss" else score
        self.latest = values | score
        if self.best.improves(fault):
            self.product.load_state_dict(self.candidate.state_dict())
        return values

    def _epoch(self, epoch: Epoch) -> dict[str, float]:
        """Behind a backbone each batch has its own seed, so that training can resume at any."""
        size, slow = self.options.batch_size, isinstance(self.options, FinetuneOptions)
        if not slow:
            size = max(2, min(size, len(self.rows.fit) // _MIN_BATCHES))
        batches = self._chosen(self.rows.fit, size, epoch) or _shuffled(self.rows.fit, size)
        seed, count = int(torch.randint(2**62, ())) if slow else 0, len(batches)
        self.network.train()
        if epoch.number <= self._held:
            self.network.backbone.eval()
        bar = progress.bar(f"Epoch {epoch.number}", count, self._taken) if slow else None
        with bar or nullcontext(lambda amount: None) as advance:
            for n in range(self._taken, count):
                if n + 1 < count:
                    self.coming(batches[n + 1])
                set_rates(self.optimiser, self.options, epoch.number - 1 + n / count)
                with self.hardware.seeded(seed, n) if slow else nullcontext():
                    self._descend(batches[n], epoch)
                if self.options.average:
                    self._average((epoch.number - 1) * count + n)
                self._taken = n + 1
                self.save_if_due()
                advance(1)
        means = {name: float(total) / count for name, total in self._sums.items()}
        self._taken, self._sums = 0, {}
        return means

    def _chosen(self, rows: Tensor, size: int, epoch: Epoch) -> list[Tensor] | None:
        """The head's own batches. It sees only these rows' labels, and can name no other row."""
        batches = self.head.batches(self._of(rows), size, epoch)
        return None if batches is None else [rows[b] for b in checked_batches(batches, len(rows))]

    def _descend(self, rows: Tensor, epoch: Epoch) -> None:
        terms = checked_terms(self.head.terms(self._batch(self.network, rows, epoch)))
        self.optimiser.zero_grad()
        self.scaler.scale(terms["loss"]).backward()
        if self.options.max_norm:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.network.parameters(), self.options.max_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        for name, term in terms.items():
            self._sums[name] = term.detach() + self._sums.get(name, 0.0)

    @torch.no_grad()
    def _average(self, step: int) -> None:
        decay = min(0.99, (1 + step) / (10 + step))  # forgets the random start quickly
        means, values = (
            [p for p in each.parameters() if p.requires_grad]
            for each in (self.candidate, self.network)
        )
        get_ema_multi_avg_fn(decay)(means, values, None)
        for kept, buffer in zip(self.candidate.buffers(), self.network.buffers(), strict=True):
            kept.copy_(buffer)

    def _validate(self, epoch: Epoch) -> tuple[float, dict[str, float]]:
        """The validation loss or the shortfall of the metric, and the metric by its name."""
        parts = self.halves or [self.rows.validation]
        by_metric, size = self.options.stop_on == "metric", self.options.batch_size
        faults, predictions = [], []
        for rows in parts:
            batches = [self._batch(self.candidate, each, epoch) for each in rows.split(size)]
            predictions.append(self._predictions(torch.cat([b.outputs for b in batches])))
            if by_metric:
                faults.append(shortfall(predictions[-1], self._of(rows)))
                continue
            with self.hardware.seeded("validation"):  # the same batches in every epoch
                if chosen := self._chosen(rows, size, epoch):
                    batches = [self._batch(self.candidate, each, epoch) for each in chosen]
                losses = [float(checked_terms(self.head.terms(b))["loss"]) for b in batches]
            sizes = [len(batch.labels) for batch in batches]
            faults.append(sum(x * n for x, n in zip(losses, sizes, strict=True)) / sum(sizes))
        if self.halves:
            self.fair.observe(faults, predictions)
        labels = self._of(torch.cat(list(parts)))
        short, name = shortfall(torch.cat(predictions), labels), metric_for(labels)
        score = {f"validation_{name}": short if name == "rmse" else 1 - short}
        total = sum(fault * len(rows) for fault, rows in zip(faults, parts, strict=True))
        return short if by_metric else total / len(labels), score

    def _predictions(self, outputs: Tensor) -> Tensor:
        task, scale = self.labels.task, self.labels.scale
        # A network that has diverged is reported by its loss, at the end of the step.
        predicted = self.head.predict(outputs.cpu().nan_to_num(0, 0, 0), task, scale)
        return checked(predicted, prediction_shape(len(outputs), task, scale), "The head")

    def _batch(self, network: Network, rows: Tensor, epoch: Epoch) -> Batch:
        given = self._given(rows, network.training)
        features = network.features(given.inputs, given.beside, self.hardware, given.known)
        return Batch(features, network.head(features), given.labels, network.head, epoch)

    def _features(self, chosen: Tensor) -> Tensor:
        """For `after_epoch`, whose row numbers count within the rows that are fitted."""
        batches = self.rows.fit[chosen.cpu()].split(self.options.batch_size)
        given = (self._given(rows, training=False) for rows in batches)
        return torch.cat(
            [self.candidate.features(g.inputs, g.beside, self.hardware, g.known) for g in given]
        )

    def _given(self, rows: Tensor, training: bool) -> BatchInput:
        there = rows.to(self.hardware.device, non_blocking=True)
        return self.inputs(rows, self._on_device.map(lambda t: t[there]), training=training)

    def _of(self, rows: Tensor) -> Labels:
        return self.labels.map(lambda tensor: tensor[rows])


def _shuffled(rows: Tensor, size: int) -> list[Tensor]:
    batches = list(rows[torch.randperm(len(rows))].split(size))
    if len(batches[-1]) == 1:  # batch normalisation cannot train on one sample
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
