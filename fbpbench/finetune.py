"""`--tune full`: trains the backbone and the head together, on random crops and flips."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fbpbench import images
from fbpbench.api import Encoder, Fit, InnerSplit, Labels, Preprocess, Scale, Task, TrainableHead
from fbpbench.config import Config
from fbpbench.hardware import Hardware
from fbpbench.learner import Fitted, Learner, Network
from fbpbench.probe import probe
from fbpbench.recipe import Recipe
from fbpbench.steps import take_steps


@dataclass(frozen=True)
class Crops:
    """Images resized to 8/7 of the input (256 for 224), then cropped: at random, or centrally."""

    paths: Sequence[Path]
    preprocess: Preprocess
    device: torch.device

    def __call__(self, batches: Sequence[Tensor], training: bool) -> Iterator[Tensor]:
        size = self.preprocess.size
        margin = round(size / 7)
        groups = ([self.paths[row] for row in rows.tolist()] for rows in batches)
        for pixels in images.batches(groups, size + margin, self.preprocess.interpolation):
            corners = torch.full((len(pixels), 2), margin // 2)
            flips = torch.zeros(len(pixels), dtype=torch.bool)
            if training:
                corners, flips = (
                    torch.randint_like(corners, margin + 1),
                    torch.rand(len(flips)) < 0.5,
                )
            placed = zip(pixels, corners.tolist(), strict=True)
            crops = torch.stack([image[:, y : y + size, x : x + size] for image, (y, x) in placed])
            crops[flips] = crops[flips].flip(3)
            batch = images.normalise(crops.to(self.device), self.preprocess)
            yield batch.contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class WholeModel:
    encoder: Encoder
    backbone_name: str
    head: TrainableHead
    task: Task
    scale: Scale
    recipe: Recipe
    hardware: Hardware

    @classmethod
    def of(cls, encoder: Encoder, config: Config, scale: Scale, hardware: Hardware) -> "WholeModel":
        head, recipe = config.head.plugin, config.train
        assert isinstance(head, TrainableHead)
        assert isinstance(recipe, Recipe)
        return cls(
            encoder, config.backbone.name, head, config.request.task, scale, recipe, hardware
        )

    def fit(
        self, paths: Sequence[Path], labels: Labels, inner: InnerSplit, seed: int, checkpoint: Path
    ) -> Fitted:
        """Keeps the epoch that validates best, or with no patience trains on every row."""
        everything = InnerSplit(torch.arange(len(paths)), torch.arange(0))
        rows = inner if self.recipe.patience else everything
        with self.hardware.seeded("head", seed):
            network = self._network()
            self.head.prepare(network.head, labels.map(lambda tensor: tensor[rows.fit]))
        crops = Crops(paths, self.encoder.preprocess, self.hardware.device)
        learner = Learner(network, self.head, crops, labels, rows, self.recipe, self.hardware)
        curve = take_steps(
            learner,
            self.recipe.epochs,
            label="Training the whole network",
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
        network = self._network()
        network.load_state_dict(fit.arrays)
        network.eval().to(self.hardware.device)
        # Every batch is full, so that an image's prediction does not depend on its company.
        size = self.recipe.batch_size
        rows = torch.arange(len(paths) + -len(paths) % size) % len(paths)
        crops = Crops(paths, self.encoder.preprocess, self.hardware.device)
        outputs = [network.run(x, self.hardware) for x in crops(rows.split(size), training=False)]
        return self.head.predict(torch.cat(outputs)[: len(paths)].cpu(), self.task, self.scale)

    def _network(self) -> Network:
        width = probe(self.encoder, self.backbone_name).shape[1]
        backbone = self.hardware.place(self.encoder.module)
        # The features move as the backbone learns, so their scaler has to follow them.
        scaler = nn.BatchNorm1d(width, affine=False) if self.recipe.scale_inputs else nn.Identity()
        return Network(backbone, scaler, self.head.module(width, self.task, self.scale))
