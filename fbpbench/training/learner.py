"""The training loop of a trainable head, on frozen features or behind a backbone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fbpbench import progress
from fbpbench.api import Fit, InnerSplit, Labels, TrainableHead, Trainer, UserError
from fbpbench.config.train_options import FinetuneOptions, LoopOptions
from fbpbench.training.hardware import Hardware
from fbpbench.training.outputs import checked, prediction_shape
from fbpbench.training.stopping import BestEpoch, FairPredictions

_MIN_BATCHES = 16  # on few frozen features, batches shrink so that an epoch still learns something


class Inputs(Protocol):
    def __call__(self, batches: Sequence[Tensor], /, training: bool) -> Iterator[Tensor]:
        """The network's input for each batch of row numbers."""


class Network(nn.Module):
    """Model files hold the names of its three parts."""

    def __init__(self, backbone: nn.Module, scaler: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.scaler, self.head = backbone, scaler, head

    def run(self, inputs: Tensor, hardware: Hardware) -> Tensor:
        with hardware.autocast():
            features = self.backbone(inputs)
        return self.on_features(features)

    def on_features(self, features: Tensor) -> Tensor:
        # The head stays in float32: bfloat16 would round a score near 3 to steps of 0.016.
        outputs: Tensor = self.head(self.scaler(features.float()))
        return outputs

    def restore(self, fit: Fit) -> None:
        try:
            self.load_state_dict(fit.arrays)
        except RuntimeError as error:
            raise UserError(
                "The saved weights do not fit the network, whose code or options have changed "
                f"since the run: {' '.join(str(error).split())[:300]}"
            ) from error


class Learner(Trainer):
    """One step is an epoch. It keeps the weights of the epoch with the lowest validation loss, or
    of the last epoch if there are no validation rows or no patience.

    Given the validation rows as two `halves`, it also makes `FairPredictions` for them.
    """

    def __init__(
        self,
        network: Network,
        head: TrainableHead,
        inputs: Inputs,
        labels: Labels,
        rows: InnerSplit,
        options: LoopOptions,
        hardware: Hardware,
        halves: Sequence[Tensor] = (),
    ) -> None:
        self.network = network.to(hardware.device)
        self.head, self.inputs, self.rows, self.halves = head, inputs, rows, halves
        self.options, self.hardware = options, hardware
        self.labels = labels.map(lambda tensor: tensor.to(hardware.device))
        self.optimiser = _optimiser(network, options)
        self.set_rates = _schedule(self.optimiser, options)
        self.candidate = deepcopy(network) if options.average else network
        self.product = deepcopy(network)
        self.best = BestEpoch(options.patience if len(rows.validation) else None)
        shapes = [prediction_shape(len(half), labels.task, labels.scale) for half in halves]
        self.fair = FairPredictions(options.patience, shapes)
        self.parts = {
            "network": network,
            "optimiser": self.optimiser,
            "average": self.candidate if options.average else nn.Identity(),
            "product": self.product,
            "best": self.best,
            "fair": self.fair,
        }

    def settled(self) -> bool:
        """Whether no later epoch could be chosen."""
        return self.best.settled and self.fair.settled

    def fit(self) -> Fit:
        return Fit(self.product.cpu().state_dict(), {"epoch": int(self.best.epoch)})

    def step(self, index: int) -> Mapping[str, float]:
        values = {"loss": self._epoch(index)}
        if len(self.rows.validation):
            values["validation_loss"] = self._validate()
        if self.best.improves(values.get("validation_loss", 0)):
            self.product.load_state_dict(self.candidate.state_dict())
        return values

    def _epoch(self, epoch: int) -> float:
        batches = self._shuffled()
        total = torch.zeros((), device=self.hardware.device)
        self.network.train()
        slow = isinstance(self.options, FinetuneOptions)
        quiet = nullcontext(lambda amount: None)
        with progress.bar(f"Epoch {epoch + 1}", len(batches)) if slow else quiet as advance:
            for n, inputs in enumerate(self.inputs(batches, training=True)):
                self.set_rates(epoch + n / len(batches))
                loss = self._loss(self.network.run(inputs, self.hardware), batches[n])
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                if self.options.average:
                    self._average(epoch * len(batches) + n)
                total += loss.detach()
                advance(1)
        return float(total) / len(batches)

    def _shuffled(self) -> list[Tensor]:
        fit, size = self.rows.fit, self.options.batch_size
        if not isinstance(self.options, FinetuneOptions):
            size = max(2, min(size, len(fit) // _MIN_BATCHES))
        batches = list(fit[torch.randperm(len(fit))].split(size))
        if len(batches[-1]) == 1:  # batch normalisation cannot train on one sample
            batches[-2:] = [torch.cat(batches[-2:])]
        return batches

    @torch.no_grad()
    def _average(self, step: int) -> None:
        decay = min(0.99, (1 + step) / (10 + step))  # forgets the random start quickly
        means, values = list(self.candidate.parameters()), list(self.network.parameters())
        get_ema_multi_avg_fn(decay)(means, values, None)
        for kept, buffer in zip(self.candidate.buffers(), self.network.buffers(), strict=True):
            kept.copy_(buffer)

    @torch.no_grad()
    def _validate(self) -> float:
        self.candidate.eval()
        parts = self.halves or [self.rows.validation]
        losses, predictions = [], []
        for rows in parts:
            batches = rows.split(self.options.batch_size)
            inputs = self.inputs(batches, training=False)
            outputs = [self.candidate.run(batch, self.hardware) for batch in inputs]
            pairs = zip(outputs, batches, strict=True)
            losses.append(sum(float(self._loss(*pair)) * len(pair[1]) for pair in pairs))
            predictions += [self._predictions(torch.cat(outputs))] if self.halves else []
        if self.halves:
            self.fair.observe(losses, predictions)
        return sum(losses) / len(self.rows.validation)

    def _predictions(self, outputs: Tensor) -> Tensor:
        task, scale = self.labels.task, self.labels.scale
        # A network that has diverged is reported by its loss, at the end of the step.
        predicted = self.head.predict(outputs.cpu().nan_to_num(0, 0, 0), task, scale)
        return checked(predicted, prediction_shape(len(outputs), task, scale), "The head")

    def _loss(self, outputs: Tensor, rows: Tensor) -> Tensor:
        return self.head.loss(outputs, self.labels.map(lambda tensor: tensor[rows]))


def _optimiser(network: Network, options: LoopOptions) -> torch.optim.Optimizer:
    backbone_lr = options.backbone_lr if isinstance(options, FinetuneOptions) else None
    rates = {network.backbone: options.lr if backbone_lr is None else backbone_lr}
    groups = [
        {"params": chosen, "lr": rate, "weight_decay": options.weight_decay if matrices else 0}
        for module, rate in (rates | {network.head: options.lr}).items()
        for matrices in (True, False)
        if (chosen := [p for p in module.parameters() if (p.dim() > 1) == matrices])
    ]
    if options.optimiser == "sgd":
        return torch.optim.SGD(groups, options.lr, momentum=0.9)
    return torch.optim.AdamW(groups, options.lr, fused=True)


def _schedule(optimiser: torch.optim.Optimizer, options: LoopOptions) -> Callable[[float], None]:
    """A function that sets the learning rates for a point in the training, counted in epochs.
    timm's schedules keep no state, so a resumed training needs none restored."""
    if options.schedule == "constant":
        return lambda epochs: None
    from timm.scheduler import CosineLRScheduler  # slow to import

    set_rates: Callable[[float], None] = CosineLRScheduler(optimiser, options.epochs).step
    return set_rates
