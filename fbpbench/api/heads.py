"""The contracts of the two kinds of head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fbpbench.api.datasets import Part, Scale
from fbpbench.api.plugin import Plugin, Preset, Task, Tune

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Labels:
    """The labels of training samples, a row each. A kind that the data lacks is None."""

    task: Task
    scale: Scale
    scores: Tensor | None
    classes: Tensor | None
    histograms: Tensor | None
    subgroups: Mapping[str, Tensor]
    """Integer codes by attribute; -1 is unknown."""
    synthetic: Tensor
    groups: Tensor
    """Copies of one image, and one person's images, share a number."""

    @property
    def target(self) -> Tensor:
        """The scores or the classes, whichever the task predicts."""
        target = self.scores if self.task == "regression" else self.classes
        assert target is not None
        return target

    def map(self, change: Callable[[Tensor], Tensor]) -> Labels:
        """Apply a function, such as picking rows, to every tensor."""
        return replace(
            self,
            scores=None if self.scores is None else change(self.scores),
            classes=None if self.classes is None else change(self.classes),
            histograms=None if self.histograms is None else change(self.histograms),
            subgroups={name: change(codes) for name, codes in self.subgroups.items()},
            synthetic=change(self.synthetic),
            groups=change(self.groups),
        )


@dataclass(frozen=True)
class InnerSplit:
    """Row numbers. `validation` has real samples only, and `fit` has no copy of any of them."""

    fit: Tensor
    validation: Tensor


@dataclass(frozen=True)
class Fit:
    """All that a fitted head knows. It is saved with the run."""

    arrays: Mapping[str, Tensor]
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """The hyperparameters that the head chose, as JSON values."""


@dataclass(frozen=True)
class Head(Plugin, ABC):
    """Predictions are scores (N,), or for classification (N, classes) with the highest winning."""

    def check(self, part: Part) -> None:
        """Raise UserError if this head cannot learn from this data. Called before any work."""


@dataclass(frozen=True)
class FittedHead(Head):
    """A head that fits itself to frozen features."""

    @abstractmethod
    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit: ...

    @abstractmethod
    def predict(self, fit: Fit, features: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class TrainableHead(Head):
    """A module and a loss. The harness trains it, on frozen features or with the backbone."""

    @abstractmethod
    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module: ...

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Labels) -> Tensor: ...

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """Set the new module's buffers or biases from the labels that it is about to learn."""

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return outputs if task == "regression" else outputs.softmax(1)

    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        """Values of `train` options that suit this head better than the harness's own."""
        return {}
