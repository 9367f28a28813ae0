"""`--tune full`: trains the backbone and the head together, on random crops and flips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fbpbench.api import (
    Encoder,
    Fit,
    Head,
    InnerSplit,
    Labels,
    Preprocess,
    Scale,
    Task,
    TrainableHead,
)
from fbpbench.config.resolve import ConfiguredPlugin
from fbpbench.config.train_options import LoopOptions
from fbpbench.data import images
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware
from fbpbench.training.learner import Fitted, Learner, Network
from fbpbench.training.loop import take_steps
from fbpbench.training.probe import probe
from fbpbench.training.scalers import RunningScaler


def loaded_size(preprocess: Preprocess) -> int:
    """Images are resized to 8/7 of the input (256 for 224), then cropped."""
    return preprocess.size + round(preprocess.size / 7)


def crop(pixels: Tensor, preprocess: Preprocess, device: torch.device, training: bool) -> Tensor:
    """The network's input: a random crop and flip in training, else the centre."""
    size, count = preprocess.size, len(pixels)
    margin = pixels.shape[3] - size
    corners = (
        torch.randint(margin + 1, (count, 2)) if training else torch.full((count, 2), margin // 2)
    )
    placed = zip(pixels, corners.tolist(), strict=True)
    crops = torch.stack([image[:, y : y + size, x : x + size] for image, (y, x) in placed])
    if training:
        flips = torch.rand(count) < 0.5
        crops[flips] = crops[flips].flip(3)
    batch = images.normalise(crops.to(device), preprocess)
    return batch.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class WholeModel:
    encoder: Encoder
    backbone_name: str
    choice: ConfiguredPlugin[Head]
    task: Task
    scale: Scale
    recipe: LoopOptions
    context: RunContext

    @property
    def hardware(self) -> Hardware:
        return self.context.hardware

    @property
    def head(self) -> TrainableHead:
        assert isinstance(self.choice.plugin, TrainableHead)
        return self.choice.plugin

    def fit(
        self, paths: Sequence[Path], labels: Labels, inner: InnerSplit, seed: int, checkpoint: Path
    ) -> Fitted:
        """Keeps the epoch that validates best, or with no patience trains on every row."""
        everything = InnerSplit(torch.arange(len(paths)), torch.arange(0))
        rows = inner if self.recipe.patience else everything
        with self.hardware.seeded("head", seed):
            network = self._network(len(rows.fit))
            self.head.prepare(network.head, labels.map(lambda tensor: tensor[rows.fit]))
        preprocess = self.encoder.preprocess
        pixels = self.context.pixels(paths, loaded_size(preprocess), preprocess.interpolation)

        def crops(batches: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
            return (crop(pixels[b], preprocess, self.hardware.device, training) for b in batches)

        learner = Learner(network, self.head, crops, labels, rows, self.recipe, self.hardware)
        curve = take_steps(
            learner,
            self.recipe.epochs,
            label=f"Training {self.backbone_name!r} with the head {self.choice.name!r}",
            stage=("network", seed),
            hardware=self.hardware,
            checkpoint=checkpoint,
            stop=learner.out_of_patience,
        )
        fit, held_out = learner.fit(), [paths[row] for row in rows.validation.tolist()]
        with self.hardware.seeded("predict"):
            return Fitted(fit, curve, self.predict(fit, held_out) if held_out else None)

    @torch.no_grad()
    def predict(self, fit: Fit, paths: Sequence[Path]) -> Tensor:
        network = self._network(0)
        network.load_state_dict(fit.arrays)  # replaces the scaler's reach too
        network.eval().to(self.hardware.device)
        # Every batch is full, so that an image's prediction does not depend on its company.
        size = self.recipe.batch_size
        groups = images.chunks([*paths, *[paths[0]] * (-len(paths) % size)], size)
        preprocess, device = self.encoder.preprocess, self.hardware.device
        outputs = [
            network.run(crop(pixels, preprocess, device, training=False), self.hardware)
            for pixels in images.batches(groups, loaded_size(preprocess), preprocess.interpolation)
        ]
        return self.head.predict(torch.cat(outputs)[: len(paths)].cpu(), self.task, self.scale)

    def _network(self, n_samples: int) -> Network:
        width = probe(self.encoder, self.backbone_name).shape[1]
        backbone = self.hardware.place(self.encoder.module)
        scaler = RunningScaler(width, n_samples) if self.recipe.scale_inputs else nn.Identity()
        return Network(backbone, scaler, self.head.module(width, self.task, self.scale))
