"""The contracts of the two kinds of augmenter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbpbench.api.datasets import Part, Sample
from fbpbench.api.heads import Labels
from fbpbench.api.plugin import Plugin
from fbpbench.api.training import Context, Job

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Plan:
    n_samples: int
    job: Job | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """Recorded with the result. `er` is shown as the expansion ratio."""


@dataclass(frozen=True)
class Augmenter(Plugin, ABC):
    @abstractmethod
    def plan(self, part: Part, context: Context) -> Plan:
        """Say cheaply what `augment` will do, or refuse. Called for every split before any work."""

    @abstractmethod
    def augment(self, part: Part, seed: int, context: Context) -> Sequence[Sample]:
        """Extra labelled samples. The harness marks them synthetic and never scores them."""

    def saved_weights(self) -> Path | None:
        """A model from `Workshop.train_into` to load. One that saw a test image is refused."""
        return None


@dataclass(frozen=True)
class BatchAugmenter(Plugin, ABC):
    """An augmenter that changes each training batch under `--tune full`, and adds no samples."""

    @abstractmethod
    def transform(self, images: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
        """Images (N, 3, size, size) have values from 0 to 1, and keep their shape. Validation and
        test images are never among them."""
