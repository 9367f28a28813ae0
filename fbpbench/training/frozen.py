"""Fits a head to frozen features, and predicts with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fbpbench.api import Fit, FittedHead, Head, InnerSplit, Labels, Scale, Task, TrainableHead
from fbpbench.config.train_options import LoopOptions, TrainOptions
from fbpbench.training.hardware import Hardware
from fbpbench.training.learner import Fitted, Learner, Network
from fbpbench.training.loop import Curve, take_steps
from fbpbench.training.scalers import Standardise


@dataclass(frozen=True)
class Fitter:
    head: Head
    name: str
    recipe: TrainOptions
    seed: int
    hardware: Hardware

    def fit(
        self,
        read: Callable[[Tensor], Tensor],
        labels: Labels,
        inner: InnerSplit,
        nested: InnerSplit,
    ) -> Fitted:
        """Fits twice: without the validation rows, to score them, and then on the whole part.

        `read` gives the features of some rows, so that they are in memory once at a time.
        `nested` is the inner split of `inner.fit`.
        """
        everything = InnerSplit(torch.arange(len(labels.groups)), torch.arange(0))
        if isinstance(self.head, FittedHead):
            with self.hardware.seeded("head", self.seed):
                fewer = labels.map(lambda tensor: tensor[inner.fit])
                trial = self.head.fit(read(inner.fit), fewer, nested, self.seed)
            with self.hardware.seeded("head", self.seed):
                fit, curve = self.head.fit(read(everything.fit), labels, inner, self.seed), Curve()
        else:
            assert isinstance(self.recipe, LoopOptions)
            features = read(everything.fit)
            trial, curve = self._train(features, labels, inner, self.recipe.epochs)
            fit, _ = self._train(features, labels, everything, trial.chosen["epoch"])
        with self.hardware.seeded("predict"):
            held_out = read(inner.validation)
            return Fitted(
                fit, curve, predict(self.head, trial, held_out, labels.task, labels.scale)
            )

    def _train(
        self, features: Tensor, labels: Labels, rows: InnerSplit, epochs: int
    ) -> tuple[Fit, Curve]:
        head, recipe, hardware = self.head, self.recipe, self.hardware
        assert isinstance(head, TrainableHead)
        assert isinstance(recipe, LoopOptions)
        on_device = features.to(hardware.device)

        def inputs(batches: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
            return (on_device[batch] for batch in batches)

        with hardware.seeded("head", self.seed):
            module = head.module(features.shape[1], labels.task, labels.scale)
            head.prepare(module, labels.map(lambda tensor: tensor[rows.fit]))
        scaler = Standardise(features[rows.fit]) if recipe.scale_inputs else nn.Identity()
        network = Network(nn.Identity(), scaler, module)
        learner = Learner(network, head, inputs, labels, rows, recipe, hardware)
        curve = take_steps(
            learner,
            epochs,
            label=f"Training the head {self.name!r}",
            stage=("head", self.seed),
            hardware=hardware,
            checkpoint=None,
            stop=learner.out_of_patience,
        )
        return learner.fit(), curve


@torch.no_grad()
def predict(head: Head, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Tensor:
    if isinstance(head, FittedHead):
        return head.predict(fit, features)
    assert isinstance(head, TrainableHead)
    scaler = Standardise(features) if "scaler.mean" in fit.arrays else nn.Identity()
    network = Network(nn.Identity(), scaler, head.module(features.shape[1], task, scale))
    network.load_state_dict(fit.arrays)  # replaces the scaler's values too
    return head.predict(network.eval().head(network.scaler(features)), task, scale)
