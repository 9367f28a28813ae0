"""The training loop of a trainable head, on frozen features or behind a backbone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from fbpbench import progress
from fbpbench.api import Fit, InnerSplit, Labels, TrainableHead, Trainer
from fbpbench.config.train_options import FinetuneOptions, LoopOptions
from fbpbench.training.hardware import Hardware
from fbpbench.training.loop import Curve

_MIN_BATCHES = 16  # on few frozen features, batches shrink so that an epoch still learns something


@dataclass(frozen=True)
class Fitted:
    fit: Fit
    curve: Curve
    validation: Tensor | None
    """Predictions for the inner validation rows, by a model that did not learn from them."""


class Inputs(Protocol):
    def __call__(self, batches: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        """The network's input for each batch of row numbers."""


class Network(nn.Module):
    def __init__(self, backbone: nn.Module, scaler: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.scaler, self.head = backbone, scaler, head

    def run(self, inputs: Tensor, hardware: Hardware) -> Tensor:
        # The head stays in float32: bfloat16 would round a score near 3 to steps of 0.016.
        with hardware.autocast():
            features = self.backbone(inputs)
        outputs: Tensor = self.head(self.scaler(features.float()))
        return outputs


class _Record(nn.Module):
    """The best epoch so far, as a module so that checkpoints hold it."""

    loss: Tensor
    epoch: Tensor
    latest: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network)
        self.register_buffer("loss", torch.tensor(math.inf))
        self.register_buffer("epoch", torch.tensor(0))
        self.register_buffer("latest", torch.tensor(0))


class Learner(Trainer):
    """A step is an epoch. With no validation rows or no patience, the best epoch is the last."""

    def __init__(
        self,
        network: Network,
        head: TrainableHead,
        inputs: Inputs,
        labels: Labels,
        rows: InnerSplit,
        recipe: LoopOptions,
        hardware: Hardware,
    ) -> None:
        self.network = network.to(hardware.device)
        self.head, self.inputs, self.rows = head, inputs, rows
        self.recipe, self.hardware = recipe, hardware
        self.labels = labels.map(lambda tensor: tensor.to(hardware.device))
        self.optimiser = _optimiser(network, recipe)
        self.kept = deepcopy(network) if recipe.average else network
        self.best = _Record(network)
        self.product = self.best.network
        self.parts = {"network": network, "optimiser": self.optimiser, "best": self.best}
        if recipe.average:
            self.parts = {**self.parts, "average": self.kept}

    def out_of_patience(self) -> bool:
        return int(self.best.latest - self.best.epoch) >= (self.recipe.patience or math.inf)

    def fit(self) -> Fit:
        return Fit(self.product.cpu().state_dict(), {"epoch": int(self.best.epoch)})

    def step(self, index: int) -> Mapping[str, float]:
        values = {"loss": self._epoch(index)}
        if len(self.rows.validation):
            values["validation_loss"] = self._validate()
        self.best.latest.fill_(index + 1)
        loss = values.get("validation_loss", math.inf) if self.recipe.patience else math.inf
        if loss <= self.best.loss:
            self.best.loss.fill_(loss)
            self.best.epoch.fill_(index + 1)
            self.best.network.load_state_dict(self.kept.state_dict())
        return values

    def _epoch(self, epoch: int) -> float:
        batches = self._shuffled()
        total = torch.zeros((), device=self.hardware.device)
        self.network.train()
        slow = isinstance(self.recipe, FinetuneOptions)
        quiet = nullcontext(lambda amount: None)
        with progress.bar(f"Epoch {epoch + 1}", len(batches)) if slow else quiet as advance:
            for n, inputs in enumerate(self.inputs(batches, training=True)):
                factor = self.recipe.rate_factor((epoch + n / len(batches)) / self.recipe.epochs)
                for group in self.optimiser.param_groups:
                    group["lr"] = group["peak_lr"] * factor
                loss = self._loss(self.network, inputs, batches[n])
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                if self.recipe.average:
                    self._average(epoch * len(batches) + n)
                total += loss.detach()
                advance(1)
        return float(total) / len(batches)

    def _shuffled(self) -> list[Tensor]:
        fit, size = self.rows.fit, self.recipe.batch_size
        if not isinstance(self.recipe, FinetuneOptions):
            size = max(2, min(size, len(fit) // _MIN_BATCHES))
        batches = list(fit[torch.randperm(len(fit))].split(size))
        if len(batches[-1]) == 1:  # batch normalisation cannot train on one sample
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches

    @torch.no_grad()
    def _average(self, step: int) -> None:
        weight = max(0.01, 9 / (10 + step))  # forgets the random start quickly
        for mean, value in zip(self.kept.parameters(), self.network.parameters(), strict=True):
            mean.lerp_(value, weight)
        for mean_buffer, buffer in zip(self.kept.buffers(), self.network.buffers(), strict=True):
            mean_buffer.copy_(buffer)

    @torch.no_grad()
    def _validate(self) -> float:
        batches = self.rows.validation.split(self.recipe.batch_size)
        pairs = zip(self.inputs(batches, training=False), batches, strict=True)
        self.kept.eval()
        total = sum(float(self._loss(self.kept, x, rows)) * len(rows) for x, rows in pairs)
        return total / len(self.rows.validation)

    def _loss(self, network: Network, inputs: Tensor, rows: Tensor) -> Tensor:
        outputs = network.run(inputs, self.hardware)
        return self.head.loss(outputs, self.labels.map(lambda tensor: tensor[rows]))


def _optimiser(network: Network, recipe: LoopOptions) -> torch.optim.Optimizer:
    backbone_lr = recipe.backbone_lr if isinstance(recipe, FinetuneOptions) else None
    rates = {network.backbone: recipe.lr if backbone_lr is None else backbone_lr}
    groups = [
        {"params": chosen, "peak_lr": rate, "weight_decay": recipe.weight_decay * matrices}
        for module, rate in (rates | {network.head: recipe.lr}).items()
        for matrices in (True, False)
        if (chosen := [p for p in module.parameters() if (p.dim() > 1) == matrices])
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, recipe.lr, momentum=0.9)
    return torch.optim.AdamW(groups, recipe.lr, fused=True)
