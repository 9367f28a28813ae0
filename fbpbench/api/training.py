"""What the harness lends to a plugin that trains a model of its own."""

from __future__ import annotations

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from fbpbench.api.datasets import Data

if TYPE_CHECKING:
    import torch
    from accelerate import Accelerator
    from torch import Tensor, nn

Interpolation = Literal["bilinear", "bicubic", "lanczos", "box"]
ImageFile = Path | zipfile.Path


class Trainer(ABC):
    """One training step at a time. The harness seeds, times, checkpoints and resumes the steps."""

    parts: Mapping[str, nn.Module | torch.optim.Optimizer | torch.GradScaler]
    """All that changes in training. Keep running values as buffers of a module."""
    product: nn.Module
    """What is kept at the end."""

    @abstractmethod
    def step(self, index: int) -> Mapping[str, float]:
        """Take one step, drawing from torch's global generator. Return values for the curves."""

    def read_ahead(self) -> None:  # noqa: B027
        """On a GPU, called a step early with the coming step's random numbers. Draw its rows
        and give them to `Pixels.read_ahead`, so that a GPU need not wait for the disk."""


@dataclass(frozen=True)
class Job:
    """A model to train once. It is cached by these fields, and by the code that `start` reaches.

    The values that `start` holds are not hashed, so put every one that matters in `settings`.
    """

    name: str
    version: int
    """Any fixed number. Changing it trains the model again."""
    settings: Mapping[str, Any]
    images: Sequence[ImageFile]
    steps: int
    seed: int
    start: Callable[[Context], Trainer]
    labels: Sequence[int] = ()
    memory_option: str = ""
    """The option to lower if memory runs out, such as `augmenter.batch_size`."""


class Pixels(Protocol):
    """Resized images, kept on disk. Row numbers give uint8 (N, 3, size, size) on the CPU. For an
    NVIDIA card the memory is pinned, so `to(device, non_blocking=True)` does not wait."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor) -> Tensor: ...

    def read_ahead(self, rows: Tensor) -> None:
        """Start to read rows that will soon be asked for."""


Notes = Mapping[str, float]
Draw = Callable[[Mapping[int, int]], Iterable[tuple[int, "Tensor", Notes]]]
"""Given a seed for each missing index, it yields (index, uint8 (3, H, W), notes), in any order."""


@dataclass(frozen=True)
class Drawn:
    image: Path
    notes: Notes


@dataclass(frozen=True)
class Exhibit:
    """A titled table or image for a run's report: `context.record(Exhibit(...).record())`."""

    PREFIX: ClassVar[str] = "exhibit: "

    title: str
    table: Sequence[Sequence[str]] = ()
    """The headers, and then the rows. The report has each fold's table."""
    image: str = ""
    """The stem of a path from `Context.save_image`, since a result holds no pixel. The report has
    the first split's image."""
    note: str = ""

    def record(self) -> dict[str, Any]:
        return {self.PREFIX + self.title: vars(self)}


class Context(Protocol):
    """What the harness lends augmenters, backbones and trainers."""

    @property
    def device(self) -> torch.device: ...

    @property
    def team(self) -> Accelerator | None:
        """The processes of a command that `accelerate launch` started. Never set in a run."""

    def autocast(self, scaled: bool = False) -> AbstractContextManager[object]:
        """Mixed precision, where this hardware gains from it. It is fp16 only with `scaled`, which
        promises that the gradients go through `gradient_scaler`."""

    def gradient_scaler(self) -> torch.GradScaler:
        """A new scaler, which does nothing unless the precision is fp16."""

    def note(self, message: str) -> None: ...

    def record(self, details: Mapping[str, Any]) -> None:
        """From `augment`: JSON values to keep in the result, beside the plan's details."""

    def image(self, file: ImageFile) -> Tensor:
        """One image, upright and at its own size, as uint8 (3, H, W)."""

    def pixels(self, images: Sequence[ImageFile], size: int, method: Interpolation) -> Pixels: ...

    def corpus(self, path: Path) -> Sequence[ImageFile]:
        """The readable images of a folder or zip. Those in the evaluated dataset are removed."""

    def auxiliary(self, dataset: str, path: Path | None) -> Data:
        """The training part of another dataset, or all of it if it has no official split. Images
        that also appear in the evaluated dataset are removed. Call this first in `plan`, so that
        the run is made again when those data change."""

    def load(self, path: Path) -> dict[str, Tensor]:
        """The product that `Workshop.train_into` saved."""

    def save_image(self, pixels: Tensor) -> Path:
        """A cached PNG of uint8 (3, H, W)."""

    def train(self, job: Job) -> dict[str, Tensor]:
        """The state of the job's product: from the cache, resumed, or trained now."""

    def synthesise(
        self, model: nn.Module, keys: Sequence[Sequence[object]], draw: Draw
    ) -> list[Drawn]:
        """A PNG for each key. It is cached by the key, the model's weights and the code of `draw`.
        A path in a key stands for the file's content."""
