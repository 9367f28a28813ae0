"""All that a plugin imports: the four contracts and their data types.

A plugin is a frozen dataclass whose fields are its options. It keeps no state between calls, so
nothing learnt on one split can reach another. Importing this module does not import torch.
"""

from __future__ import annotations

import json
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeVar

import pluggy

if TYPE_CHECKING:
    import torch
    from accelerate import Accelerator
    from torch import Tensor, nn

T = TypeVar("T")
P = TypeVar("P", bound="Plugin")
Task = Literal["regression", "classification"]
Tune = Literal["frozen", "full"]
Preset = Literal["demo", "small", "paper"]
Presets = Mapping[Preset, Mapping[str, Any]]
Extra = Literal["classes", "histograms"]
Interpolation = Literal["bilinear", "bicubic", "lanczos", "box"]
ImageFile = Path | zipfile.Path

MODEL_FILE = "model.safetensors"

API_VERSION = 1
"""Raised when a plugin written for the previous number would no longer work."""

hookimpl = pluggy.HookimplMarker("fbpbench")


class UserError(Exception):
    """A mistake that the user can mend. The command line shows it without a traceback."""


@dataclass(frozen=True)
class Entry:
    """What a hook returns. `target` is `module:object`, imported only when the plugin is used."""

    name: str
    summary: str
    target: str
    api: int = 1
    """The `API_VERSION` that the plugin is written for."""


def option(default: T, help: str, *, least: float | None = None, most: float | None = None) -> T:
    """Declare an option, with inclusive bounds if it is a number."""
    return field(default=default, metadata={"help": help, "least": least, "most": most})


@dataclass(frozen=True)
class Plugin:
    presets: ClassVar[Presets] = {}
    """Option values that replace the defaults under each preset."""

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Option values that follow from those the user gave. They replace the preset's."""
        return {}

    def wants(self) -> frozenset[Extra]:
        """The labels, beyond the task's own, that the dataset should read if it has them."""
        return frozenset()


# Datasets


@dataclass(frozen=True)
class Sample:
    id: str
    image: Path
    score: float | None = None
    label: int | None = None
    """The class, as an index into `Scale.class_names`."""
    histogram: tuple[float, ...] | None = None
    """The share of raters who gave each rating."""
    subgroups: Mapping[str, str] = field(default_factory=dict)
    person: str | None = None
    fold: int | None = None
    """The official fold in which this sample is tested."""
    split: Literal["train", "test"] | None = None
    """Its side of the official split."""
    row: str = ""
    """Where it is listed, for messages: `labels.csv row 7`."""
    synthetic: bool = False
    copy_of: str | None = None
    """The id of the training sample that a synthetic one repeats or is made from."""


@dataclass(frozen=True)
class Scale:
    score_range: tuple[float, float] | None = None
    """Left out, it is taken from each training part."""
    class_names: tuple[str, ...] = ()
    classes_ordered: bool = True
    """Whether the classes run from the lowest rating to the highest."""
    classes_declared: bool = True
    """False if they were collected from the labels: a method then sees only its training part's."""
    ratings: tuple[float, ...] = ()
    """The rating that each bin of a histogram stands for."""


@dataclass(frozen=True)
class Problem:
    """A listed image that cannot be used. It stops a run unless it is `known` or skipped."""

    kind: Literal["missing", "unreadable", "label", "conflict"]
    image: str
    row: str
    reason: str
    known: bool = False
    """A flaw of the dataset's own release, which the plugin has already dealt with."""


@dataclass(frozen=True)
class Data:
    samples: Sequence[Sample]
    scale: Scale
    problems: Sequence[Problem] = ()
    credit: str = ""
    """Who made and rated the data; shown under its tables."""
    synthetic: bool = False
    anonymise: bool = False
    """Keep the ids out of result files."""


@dataclass(frozen=True)
class Row:
    """A row of a label table: stripped text by column key, and its place (`labels.csv row 7`)."""

    cells: Mapping[str, str]
    place: str

    def number(self, key: str) -> float:
        """A cell as a finite number, with a decimal point or comma; else a ValueError."""
        text = self.cells[key]
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = float("nan")
        if "_" in text or not abs(value) < float("inf"):
            raise ValueError(f"the {key} {text!r} is not a number" if text else f"no {key}")
        return value


@dataclass(frozen=True)
class TableFormat:
    columns: Mapping[str, Sequence[str]]
    """For each key, the headers that mean it. The key `image` is required."""
    headerless: Sequence[str] = ()
    """The keys of the columns in a file that has no header, if such a file is allowed."""
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """For `encoding`, `sheet` and column keys: the option that settles a doubt, for messages."""


class Files(Protocol):
    """What the harness lends a dataset. Nothing is ever written to the user's folder."""

    def note(self, message: str) -> None: ...

    def table(self, path: Path, form: TableFormat) -> list[Row]:
        """Read a label table: delimited text or a workbook."""

    def unpack(self, path: Path) -> Path:
        """A folder as it is, or a zip unpacked into the cache."""

    def walk(self, folder: Path) -> list[Path]:
        """Every file under a folder, less what operating systems leave behind."""

    def finder(self, folder: Path) -> Callable[[str], Path]:
        """A function from a listed name to its image. It raises LookupError with the reason."""

    def derived(self, key: Sequence[object], fill: Callable[[Path], None]) -> Path:
        """A cached folder, made once by `fill`. Paths in the key stand for their contents."""


@dataclass(frozen=True)
class Dataset(Plugin, ABC):
    usual_names: ClassVar[tuple[str, ...]] = ()
    """What its folder or zip is called under FBPBENCH_DATA."""
    instructions: ClassVar[str] = ""
    """Where to get it and how it is laid out; shown when it is not found."""
    needs_folder: ClassVar[bool] = True

    skip_bad: bool = option(False, "Go on without rows whose image or label is unusable.")

    @abstractmethod
    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        """List the samples. Labels that are slow to read may be left out unless `wanted`.

        A dataset with no official folds must give the same classes whatever is wanted, because
        generated folds are stratified by them.
        """


# Models that a plugin trains for itself


class Trainer(ABC):
    """One training step at a time. The harness seeds, times, checkpoints and resumes the steps."""

    parts: Mapping[str, nn.Module | torch.optim.Optimizer]
    """All that changes in training. Keep running values as buffers of a module."""
    product: nn.Module
    """What is kept at the end."""

    @abstractmethod
    def step(self, index: int) -> Mapping[str, float]:
        """Take one step, drawing from torch's global generator. Return values for the curves."""


@dataclass(frozen=True)
class Job:
    """A model to train once and cache by everything here except `start`."""

    name: str
    version: int
    """Raise it whenever the same settings would train a different model."""
    settings: Mapping[str, Any]
    images: Sequence[ImageFile]
    steps: int
    seed: int
    start: Callable[[Context], Trainer]
    labels: Sequence[int] = ()


class Pixels(Protocol):
    """Resized images, kept on disk. Row numbers give uint8 (N, 3, size, size) on the CPU."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor) -> Tensor: ...


Notes = Mapping[str, float]
Draw = Callable[[Mapping[int, int]], Iterable[tuple[int, "Tensor", Notes]]]
"""Given a seed for each missing index, it yields (index, uint8 (3, H, W), notes), in any order."""


@dataclass(frozen=True)
class Drawn:
    image: Path
    notes: Notes


class Context(Protocol):
    """What the harness lends augmenters, backbones and trainers."""

    @property
    def device(self) -> torch.device: ...

    @property
    def team(self) -> Accelerator | None:
        """The processes of a command that `accelerate launch` started. Never set in a run."""

    def autocast(self) -> AbstractContextManager[object]:
        """Mixed precision, where this hardware gains from it."""

    def note(self, message: str) -> None: ...

    def record(self, details: Mapping[str, Any]) -> None:
        """From `augment`: JSON values to keep in the result, beside the plan's details."""

    def image(self, file: ImageFile) -> Tensor:
        """One image, upright and at its own size, as uint8 (3, H, W)."""

    def pixels(self, images: Sequence[ImageFile], size: int, method: Interpolation) -> Pixels: ...

    def corpus(self, path: Path) -> Sequence[ImageFile]:
        """The readable images of a folder or zip, less any that the evaluated dataset has."""

    def auxiliary(self, dataset: str, path: Path | None) -> Data:
        """Another dataset's official training part, or else all of it, less any image that the
        evaluated dataset has. Ask for it first in `plan`, so that a result depends on it."""

    def load(self, path: Path) -> dict[str, Tensor]:
        """The product that `Workshop.train_into` saved."""

    def save_image(self, pixels: Tensor) -> Path:
        """A cached PNG of uint8 (3, H, W)."""

    def train(self, job: Job) -> dict[str, Tensor]:
        """The state of the job's product: from the cache, resumed, or trained now."""

    def synthesise(
        self, model: nn.Module, keys: Sequence[Sequence[object]], draw: Draw
    ) -> list[Drawn]:
        """A PNG for each key, cached by it and the model's weights. Paths stand for contents."""


class Workshop(Context, Protocol):
    """What the harness lends a plugin's commands. click's `ctx.obj` is an `OpenWorkshop`."""

    def options(self, cls: type[P], kind: str, preset: Preset, settings: Iterable[str]) -> P:
        """A plugin with a preset's options and `KIND.OPTION=VALUE` texts."""

    def training_part(self, fold: int, **run: Any) -> Part:
        """What an augmenter would see of that fold, given options of `fbpbench.run`."""

    def train_into(
        self, job: Job, folder: Path, watch: Callable[[Trainer, int], None] = ...
    ) -> bool:
        """Train or resume in a user's folder, calling `watch` after each step. Of several
        processes one leads: it alone writes and watches, and gets True."""

    def snapshot(self, job: Job, trainer: Trainer, folder: Path, report: Mapping[str, Any]) -> None:
        """Save the product so far, as `train_into` saves the last."""


class OpenWorkshop(Protocol):
    def __call__(self, device: str, precision: str, exclude: Sequence[Path] = ()) -> Workshop:
        """`corpus` will leave out the images of the folders or zips in `exclude`."""


def saved_settings(path: Path, job: str) -> dict[str, Any]:
    """The settings of the job, of that name, whose product `train_into` saved."""
    from safetensors import SafetensorError, safe_open

    file = path / MODEL_FILE if path.is_dir() else path
    try:
        with safe_open(file, "np") as opened:
            note = json.loads((opened.metadata() or {})["note"])
        return dict({note["job"]: note["settings"]}[job])
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise UserError(f"{file} is missing, damaged, or not a finished {job}.") from error


def require_fit(saved: Mapping[str, Any], kind: str, given: Mapping[str, Any]) -> None:
    """Refuse an option that contradicts a model's `saved_settings`."""
    for name, value in given.items():
        if saved.get(name, value) != value:
            raise UserError(
                f"{kind}.{name}={value} does not fit the checkpoint, which was trained "
                f"with {saved[name]}. Leave the option out."
            )


# Augmenters


@dataclass(frozen=True)
class Part:
    """The training part of a split."""

    samples: Sequence[Sample]
    scale: Scale
    task: Task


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


# Backbones


@dataclass(frozen=True)
class Preprocess:
    """The whole image is resized to a square, scaled to 0..1, then normalised."""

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


@dataclass(frozen=True)
class Backbone(Plugin, ABC):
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


# Heads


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
    """Hyperparameters, as JSON values."""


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
