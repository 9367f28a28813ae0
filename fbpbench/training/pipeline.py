"""What the two ways to train a method have in common. `frozen` and `finetune` implement them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from fbpbench.api import Encoder, Head, Sample, Task, UserError
from fbpbench.config.plugins import Backbones, ConfiguredPlugin
from fbpbench.config.train_options import TrainOptions
from fbpbench.results.schema import BackboneRecord, Curve
from fbpbench.training.encoders.build import Pretraining, trained_on
from fbpbench.training.encoders.probe import Identity
from fbpbench.training.model_files import Model
from fbpbench.training.outputs import Predicted
from fbpbench.training.samples.augment import Augmented
from fbpbench.training.samples.training_set import TrainingSet
from fbpbench.training.services.context import RunContext


@dataclass(frozen=True)
class Trained:
    """A fitted model, and what the result records about its training."""

    model: Model
    data: TrainingSet
    rows: Tensor
    """The rows of `data` that the model learnt from."""
    curve: Curve
    validation: Tensor | None
    """Predictions for the validation images. An image's own label did not shape its prediction."""
    backbone: BackboneRecord


@dataclass(eq=False)
class Pipeline(ABC):
    """A backbone and a head, with the way in which they are trained."""

    backbones: Backbones
    head: ConfiguredPlugin[Head]
    options: TrainOptions
    task: Task
    context: RunContext

    @abstractmethod
    def starting_points(self, jobs: Pretraining) -> list[Identity]:
        """Each backbone as it is before this run trains anything."""

    @abstractmethod
    def warm_up(self, images: Sequence[Path], jobs: Pretraining) -> None:
        """Do the work that every split shares. `jobs` holds the jobs that every split has."""

    @abstractmethod
    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Trained: ...

    @abstractmethod
    def apply(self, model: Model, images: Sequence[Path], samples: Sequence[Sample]) -> Predicted:
        """The `samples` of the images serve only a backbone that reads more than pixels."""

    def predict(self, model: Model, images: Sequence[Path]) -> Tensor:
        """Scores (N,), or a number for each class (N, classes)."""
        return self.apply(model, images, ()).values

    @abstractmethod
    def require_unchanged(self, model: Model) -> None:
        """Refuse a saved model if the backbone or the head no longer computes what it did."""


def backbone_record(encoders: Sequence[Encoder]) -> BackboneRecord:
    record = BackboneRecord(
        trained_on=trained_on(encoders),
        parameters=sum(p.numel() for encoder in encoders for p in encoder.module.parameters()),
        preprocess=[asdict(encoder.preprocess) for encoder in encoders],
    )
    if inputs := sorted({name for encoder in encoders for name in encoder.inputs.names}):
        record["inputs"] = inputs
    return record


def has_changed(who: str) -> UserError:
    return UserError(
        f"{who} no longer computes what it did in this run: its code or its weights have changed. "
        "Restore them, or run the method again."
    )
