"""Fits either kind of head to features, and predicts with it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fbpbench.api import (
    Fit,
    FittedHead,
    Head,
    InnerSplit,
    Labels,
    Scale,
    Task,
    TrainableHead,
    feature_scaling,
)
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.config.train_options import LoopOptions, TrainOptions
from fbpbench.errors import blaming
from fbpbench.results.schema import Curve
from fbpbench.training.hardware import Hardware
from fbpbench.training.learner import Given, Learner
from fbpbench.training.loop import take_steps
from fbpbench.training.network import Network
from fbpbench.training.outputs import Predicted, checked_prediction, from_outputs
from fbpbench.training.scalers import FixedScaler


@dataclass(frozen=True)
class HeadFitter:
    head: ConfiguredPlugin[Head]
    options: TrainOptions
    hardware: Hardware

    def fit(
        self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int
    ) -> tuple[Fit, Curve]:
        """A trainable head finds its best epoch on the inner split. It is then trained afresh on
        every row for that many epochs."""
        with blaming(self.head.title):
            if isinstance(self.head.plugin, FittedHead):
                with self.hardware.seeded("head", seed):
                    return self.head.plugin.fit(features, labels, inner, seed), {}
            search, curve = self._train(features, labels, inner, seed, None)
            everything = InnerSplit(torch.arange(len(features)), torch.arange(0))
            return self._train(features, labels, everything, seed, search.chosen["epoch"])[0], curve

    def predict(self, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Tensor:
        return self.apply(fit, features, task, scale).values

    @torch.no_grad()
    def apply(self, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Predicted:
        head, who = self.head.plugin, self.head.title
        with blaming(who), self.hardware.seeded("predict"):
            if isinstance(head, FittedHead):
                shares, values = head.distribution(fit, features), head.predict(fit, features)
                return checked_prediction(values, shares, len(features), task, scale, who)
            assert isinstance(head, TrainableHead)
            saved = ((name.partition("."), value) for name, value in fit.arrays.items())
            scaling = {name: value for (part, _, name), value in saved if part == "scaler"}
            scaler = FixedScaler(scaling) if scaling else nn.Identity()
            network = Network(nn.Identity(), scaler, head.module(features.shape[1], task, scale))
            network.restore(fit)
            return from_outputs(head, network.eval().on_features(features), task, scale, who)

    def learner(self, features: Tensor, labels: Labels, rows: InnerSplit, seed: int) -> Learner:
        """A new network of a trainable head, ready for its first epoch."""
        head, options, hardware = self.head.plugin, self.options, self.hardware
        assert isinstance(head, TrainableHead)
        assert isinstance(options, LoopOptions)
        on_device = features.to(hardware.device)

        def inputs(batch: Tensor, own: Labels, training: bool) -> Given:
            return Given(on_device[batch], own)

        with hardware.seeded("head", seed):
            module = head.module(features.shape[1], labels.task, labels.scale)
            head.prepare(module, labels.map(lambda tensor: tensor[rows.fit]))
        scaler: nn.Module = nn.Identity()
        if options.scale_inputs:
            scaler = FixedScaler(feature_scaling(features[rows.fit], features.dtype, labels.widths))
        network = Network(nn.Identity(), scaler, module)
        return Learner(network, head, inputs, labels, rows, options, hardware)

    def _train(
        self, features: Tensor, labels: Labels, rows: InnerSplit, seed: int, epochs: int | None
    ) -> tuple[Fit, Curve]:
        learner = self.learner(features, labels, rows, seed)
        curve = take_steps(
            learner,
            epochs or learner.options.epochs,
            label=f"Training the head {self.head.name!r}",
            stage=("head", seed),
            hardware=self.hardware,
            checkpoint=None,
            stop=learner.settled,
        )
        return learner.fit(), curve
