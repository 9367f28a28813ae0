"""The contracts of the two kinds of head."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

from fbpbench.api.datasets import Part, Scale
from fbpbench.api.features import Shapes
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
    """For each attribute, the place of each row's value in `scale.subgroups`; -1 is unknown."""
    synthetic: Tensor
    groups: Tensor
    """Copies of one image, and one person's images, share a number."""
    class_shares: Tensor | None = None
    """In a batch of mixed images, each row's share of each class (N, classes)."""
    widths: tuple[int, ...] = ()
    """On frozen features, the `part_widths` of `shapes`, for `feature_scaling`."""
    shapes: Shapes = field(default_factory=dict)
    """The named parts of the features that go with these labels, for `split_features`."""

    def __len__(self) -> int:
        return len(self.synthetic)

    @property
    def target(self) -> Tensor:
        """The scores or the classes, whichever the task predicts. For mixed images the classes are
        `class_shares`, which torch's cross-entropy takes as well."""
        classes = self.classes if self.class_shares is None else self.class_shares
        target = self.scores if self.task == "regression" else classes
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
            class_shares=None if self.class_shares is None else change(self.class_shares),
        )

    def mixed(self, weights: Tensor) -> Labels:
        """The labels of mixed images. Row i of `weights` (N, N) has each image's share in mix i.

        Scores, histograms and class shares are weighted means. All else is the largest share's.
        """
        from torch.nn.functional import one_hot

        shares = self.class_shares
        if shares is None and self.classes is not None:
            shares = one_hot(self.classes, len(self.scale.class_names)).to(weights)
        largest = weights.argmax(1)
        main = self.map(lambda tensor: tensor[largest])
        return replace(
            main,
            scores=None if self.scores is None else weights @ self.scores,
            histograms=None if self.histograms is None else weights @ self.histograms,
            synthetic=main.synthetic | (weights.amax(1) < 1),
            class_shares=None if shares is None else weights @ shares,
        )


@dataclass(frozen=True)
class Epoch:
    number: int
    """Counted from 1."""
    total: int
    """`train.epochs`. Early stopping may end the training sooner."""


@dataclass(frozen=True)
class Batch:
    """All that a head's loss may read."""

    features: Tensor
    """(N, D), as the module was given them. Under `--tune full` their gradient trains the
    backbone."""
    outputs: Tensor
    labels: Labels
    module: nn.Module
    epoch: Epoch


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

    control: ClassVar[str | None] = None
    """The name of a head that this one claims to beat. Leaderboards test a run against the same
    run with that head."""

    def check(self, part: Part) -> None:
        """Raise UserError if this head cannot learn from this data. Called before any work."""


@dataclass(frozen=True)
class FittedHead(Head):
    """A head that fits itself to frozen features."""

    uses_device: ClassVar[bool] = False
    """If True, `fit` gets its tensors on the run's NVIDIA card, and new tensors are made there.
    `predict` always runs on the CPU. A subclass does not inherit it."""

    @abstractmethod
    def fit(self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int) -> Fit: ...

    @abstractmethod
    def predict(self, fit: Fit, features: Tensor) -> Tensor: ...

    def distribution(self, fit: Fit, features: Tensor) -> Tensor | None:
        """The predicted share of raters who give each of the scale's ratings (N, ratings)."""
        return None


@dataclass(frozen=True)
class TrainableHead(Head):
    """A module and a loss. The harness trains it, on frozen features or with the backbone."""

    @abstractmethod
    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module: ...

    def loss(self, outputs: Tensor, labels: Labels) -> Tensor:
        """The loss of a batch. A head defines either this or `terms`."""
        raise NotImplementedError

    def terms(self, batch: Batch) -> Mapping[str, Tensor]:
        """The loss as named terms, which the harness adds up. Each gets a curve in the result."""
        return {"loss": self.loss(batch.outputs, batch.labels)}

    def batches(self, labels: Labels, size: int, epoch: Epoch) -> Sequence[Tensor] | None:
        """One epoch's batches, each of about `size` row numbers of `labels`. None shuffles."""
        return None

    def after_epoch(
        self, module: nn.Module, features: Callable[[Tensor], Tensor], labels: Labels
    ) -> None:
        """Update the module's buffers before it is validated or kept. `features` gives the present
        features of any row numbers of `labels`, which are those of the training samples."""

    def prepare(self, module: nn.Module, labels: Labels) -> None:
        """Set the new module's buffers or biases from the labels that it is about to learn."""

    def predict(self, outputs: Tensor, task: Task, scale: Scale) -> Tensor:
        return outputs if task == "regression" else outputs.softmax(1)

    def distribution(self, outputs: Tensor, scale: Scale) -> Tensor | None:
        """The predicted share of raters who give each of `scale.ratings` (N, ratings)."""
        return None

    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        """Values of `train` options that suit this head better than the harness's own."""
        return {}


@dataclass(frozen=True)
class ShapedHead(TrainableHead):
    """A trainable head that reads tokens or feature maps, or tells joined backbones apart."""

    @abstractmethod
    def shaped_module(self, shapes: Shapes, task: Task, scale: Scale) -> nn.Module:
        """The module is given features (N, D), which `split_features` turns into these parts."""

    def module(self, n_features: int, task: Task, scale: Scale) -> nn.Module:
        return self.shaped_module({"features": (n_features,)}, task, scale)
