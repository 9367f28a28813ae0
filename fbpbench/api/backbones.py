"""The contract of a backbone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fbpbench.api.plugin import Faces, Plugin
from fbpbench.api.training import Context, Interpolation, Job

if TYPE_CHECKING:
    import torch
    from torch import nn


@dataclass(frozen=True)
class Preprocess:
    """The image is resized to a square, scaled to 0..1, then normalised."""

    size: int
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.5, 0.5, 0.5)
    interpolation: Interpolation = "bicubic"


@dataclass(frozen=True)
class Encoder:
    module: nn.Module
    """From images (N, 3, size, size) to features (N, D)."""
    preprocess: Preprocess
    trained_on: str
    downloaded: bool = False
    """The options alone fetch these weights again, so a frozen run need not keep a copy."""
    channels_last: bool = True
    """Use the memory layout in which convolutions run fastest. A module that calls `view` on its
    feature maps needs False."""

    @property
    def layout(self) -> torch.memory_format:
        import torch

        return torch.channels_last if self.channels_last else torch.contiguous_format


@dataclass(frozen=True)
class Backbone(Plugin, ABC):
    usual_faces: ClassVar[Faces] = "whole"
    """What `--faces` is if the user does not give it."""

    @abstractmethod
    def build(self) -> Encoder:
        """A new encoder. torch's global generator is already seeded."""

    def blank(self) -> Encoder:
        """An encoder to load saved weights into. Override it to skip a download or a file."""
        return self.build()

    def saved_weights(self) -> Path | None:
        """A model from `Workshop.train_into` to load. One that saw a test image is refused."""
        return None

    def pretraining(self, images: Sequence[Path], context: Context) -> Job | None:
        """A job on a split's training images or a corpus. Its product is loaded into the module."""
        return None
