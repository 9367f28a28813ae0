"""The contract of a backbone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fbpbench.api.plugin import Faces, Plugin, option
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
class Inputs:
    """What a backbone's module takes beside the images, as keyword arguments of these names."""

    landmarks: int = 0
    """How many points it reads. It gets them as (N, points, 2)."""
    attributes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The values of each attribute that it reads. It gets a dictionary that has, for each
    attribute, the places (N,) of the faces' values among these. Any other value is -1."""

    @property
    def names(self) -> list[str]:
        return [*(["landmarks"] if self.landmarks else []), *self.attributes]


@dataclass(frozen=True)
class Encoder:
    module: nn.Module
    """From images (N, 3, size, size) to features (N, D), or to a dictionary of named parts: vectors
    (N, D), tokens (N, T, D) and feature maps (N, C, H, W)."""
    preprocess: Preprocess
    trained_on: str
    downloaded: bool = False
    """The options alone fetch these weights again, so a frozen run need not keep a copy."""
    channels_last: bool = True
    """Use the memory layout in which convolutions run fastest. A module that calls `view` on its
    feature maps needs False."""
    inputs: Inputs = field(default_factory=Inputs)
    """The harness fills this in from `Backbone.inputs`."""

    @property
    def layout(self) -> torch.memory_format:
        import torch

        return torch.channels_last if self.channels_last else torch.contiguous_format


@dataclass(frozen=True)
class Backbone(Plugin, ABC):
    usual_faces: ClassVar[Faces] = "whole"
    """What `--faces` is if the user does not give it."""

    _: KW_ONLY
    framing: Faces = option(
        "both", "Under --faces both, whole or aligned reads only that view.", added=True
    )

    @abstractmethod
    def build(self) -> Encoder:
        """A new encoder. torch's global generator is already seeded."""

    def inputs(self) -> Inputs:
        """What the module reads beside the pixels. Tables say that a run used them."""
        return Inputs()

    def blank(self) -> Encoder:
        """An encoder to load saved weights into. Override it to skip a download or a file."""
        return self.build()

    def is_predictable(self) -> bool:
        """True promises that these options and this code build the same downloaded encoder as they
        did before. A frozen run whose features are all cached then does not build it."""
        return False

    def saved_weights(self) -> Path | None:
        """A model from `Workshop.train_into` to load. One that saw a test image is refused."""
        return None

    def pretraining(self, images: Sequence[Path], context: Context) -> Job | None:
        """A job on a split's training images or a corpus. Its product is loaded into the module."""
        return None
