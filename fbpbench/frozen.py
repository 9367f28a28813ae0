"""Fits a head to frozen features, and predicts with it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from fbpbench.api import Fit, FittedHead, Head, InnerSplit, Labels, Scale, Task, TrainableHead
from fbpbench.hardware import Hardware
from fbpbench.learner import Learner, Network
from fbpbench.recipe import Arithmetic, Recipe
from fbpbench.steps import Curve, take_steps


class Standardise(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        std = features.std(0, correction=0)
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("std", std.where(std > 1e-6 * std.max(), 1))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


def fit_head(
    head: Head,
    name: str,
    features: Tensor,
    labels: Labels,
    inner: InnerSplit,
    recipe: Arithmetic,
    seed: int,
    hardware: Hardware,
) -> tuple[Fit, Curve]:
    if isinstance(head, FittedHead):
        with hardware.seeded("head", seed):
            return head.fit(features, labels, inner, seed), {}
    assert isinstance(head, TrainableHead)
    assert isinstance(recipe, Recipe)
    on_device = features.to(hardware.device)

    def inputs(batches: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        return (on_device[rows] for rows in batches)

    def train(rows: InnerSplit, epochs: int) -> tuple[Learner, Curve]:
        with hardware.seeded("head", seed):
            module = head.module(features.shape[1], labels.task, labels.scale)
            head.prepare(module, labels.map(lambda tensor: tensor[rows.fit]))
        scaler = Standardise(features[rows.fit]) if recipe.scale_inputs else nn.Identity()
        network = Network(nn.Identity(), scaler, module)
        learner = Learner(network, head, inputs, labels, rows, recipe, hardware)
        return learner, take_steps(
            learner,
            epochs,
            label=f"Training the head {name!r}",
            stage=("head", seed),
            hardware=hardware,
            checkpoint=None,
            stop=learner.out_of_patience,
        )

    # Validation chooses the epoch; then the head starts again on the whole training part.
    epochs, search = recipe.epochs, None
    if recipe.patience:
        learner, search = train(inner, epochs)
        epochs = int(learner.best.epoch)
    learner, curve = train(InnerSplit(torch.arange(len(features)), torch.arange(0)), epochs)
    return Fit(learner.product.cpu().state_dict(), {"epoch": epochs}), search or curve


@torch.no_grad()
def predict(head: Head, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Tensor:
    if isinstance(head, FittedHead):
        return head.predict(fit, features)
    assert isinstance(head, TrainableHead)
    scaler = Standardise(features) if "scaler.mean" in fit.arrays else nn.Identity()
    network = Network(nn.Identity(), scaler, head.module(features.shape[1], task, scale))
    network.load_state_dict(fit.arrays)  # replaces the scaler's values too
    return head.predict(network.eval().head(network.scaler(features)), task, scale)
