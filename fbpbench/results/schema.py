"""The content of result.json. The writer builds these types and the reader checks against them.

Keys are only ever added within a schema. `NotRequired` marks one that an earlier result may lack,
or that no table needs.
"""

import re
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt

from fbpbench.api import Extra, Faces, Preset, Task, Tune
from fbpbench.storage.files import digest

SCHEMA: Literal[1] = 1
RESULT, PREDICTIONS, REPORT, MODELS = "result.json", "predictions.csv", "report.html", "models"
UNFINISHED, SUPERSEDED = "unfinished", "superseded"
METRICS = {
    "regression": {"pcc": "PCC", "srcc": "SRCC", "mae": "MAE", "rmse": "RMSE"},
    "classification": {
        "accuracy": "Accuracy",
        "macro_f1": "Macro-F1",
        "macro_f1_pr": "Macro-F1 (P, R)",
        "balanced_accuracy": "Balanced accuracy",
    },
}
DISTRIBUTION_METRICS = {"kl": "KL", "chebyshev": "Chebyshev", "intersection": "Intersection"}
LOWER_IS_BETTER = ("mae", "rmse")
GENERATOR_CAVEAT = "the augmenter's generator was trained on the validation images"

Metrics = dict[str, FiniteFloat | None]
"""A value for each metric. One that is undefined is None."""
Options = dict[str, Any]
"""A plugin's `name`, and its options."""
Curve = dict[str, list[float | None]]
Answer = float | str
"""A predicted score, or the name of a predicted class."""


Origin = Literal["imported", "ensemble", "tuned", "cross-dataset"]
"""How a result was made, if not by `run`."""
StampRecord = dict[str, str | list[FiniteFloat]]
Interval = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]


class Spread(TypedDict):
    mean: FiniteFloat | None
    std: FiniteFloat | None


Summary = dict[str, Spread]


class ConfigRecord(TypedDict):
    dataset: Options
    backbone: Options
    augmenter: Options
    head: Options
    train: dict[str, Any]
    task: Task
    protocol: str
    tune: Tune
    preset: Preset
    seeds: PositiveInt
    faces: NotRequired[Faces]
    """Left out for whole images."""
    method: NotRequired[str]
    """The named method whose recipe the departures are from."""
    split_file: NotRequired[str]
    train_fraction: NotRequired[Annotated[float, Field(gt=0, lt=1)]]
    origin: NotRequired[Origin]
    made_from: NotRequired[list[str]]
    """The ids of the runs that it was made from, or the name that it was imported under."""
    imported: NotRequired[bool]
    """True in an ensemble of ensembles that rest on imported predictions."""
    correlations_only: NotRequired[bool]
    """True if the predictions are on another scale than the labels."""


class Source(TypedDict):
    """A run that a result was made from, as it was at that time."""

    id: str
    name: str | None
    config: ConfigRecord
    departures: list[str]
    stamp: StampRecord
    finished: str | None
    imported: bool
    from_objects: NotRequired[bool]
    folder: NotRequired[str | None]
    numerics: NotRequired[int]
    display_names: NotRequired[dict[str, list[str]]]
    validation: NotRequired[list[FiniteFloat | None]]
    folds: NotRequired[list[int]]
    """For a cell of a tuned grid: the primary metric on each fold's validation images, and the
    folds that took this cell."""
    images: NotRequired[str]
    metrics: NotRequired[Summary]
    interval: NotRequired[Interval | None]
    """For a run that was tested on another dataset: the hash of its own images, its scores on
    them, and the 95% interval of the primary one."""


class RatersRecord(TypedDict):
    """The raters' agreement. `data.reliability.Reliability` says what each figure is."""

    n_raters: PositiveInt | None
    n_ratings: PositiveInt
    icc: FiniteFloat | None
    icc_mean: FiniteFloat | None
    split_half: FiniteFloat | None
    ceiling: FiniteFloat | None


class DataRecord(TypedDict):
    n_samples: int
    images: str
    """A hash of the image files, whatever they are called."""
    images_by_name: NotRequired[str]
    """A hash of which file each image's name stands for."""
    split_source: str
    labels_read: list[Extra]
    score_range: list[FiniteFloat] | None
    class_names: list[str]
    credit: str
    synthetic: bool
    folder: NotRequired[str | None]
    """Where a dataset of the user's own was, from the current folder or else by its name."""
    public_labels: NotRequired[bool]
    """Unless it is true, git takes neither the predictions nor the models."""
    near_identical_pairs_across_splits: int
    faces_compared: NotRequired[bool]
    copy_test: NotRequired[int]
    """The edition of the test for copies, from which the splits follow. Where it is not given, it
    is 2 with `faces_compared`, and otherwise 1."""
    face_place: NotRequired[dict[Literal["size", "x", "y", "aspect"], list[FiniteFloat]] | None]
    """An `api.FacePlace` and the images' width over their height, or None if the images do not show
    real faces."""
    raters: NotRequired[RatersRecord | None]
    faces: NotRequired[dict[Literal["none", "several"], list[str]]]
    """If faces were aligned: the images in which no face was found, or several."""
    corpora: NotRequired[dict[str, dict[str, int]]]
    auxiliary: NotRequired[dict[str, dict[str, int]]]
    skipped: NotRequired[list[dict[str, Any]]]


class BackboneRecord(TypedDict):
    trained_on: str
    parameters: int
    preprocess: NotRequired[list[dict[str, Any]]]
    inputs: NotRequired[list[str]]
    """What it read of each face beside the pixels: `landmarks`, or an attribute's name."""


class PublishedRecord(TypedDict):
    metrics: dict[str, FiniteFloat]
    setting: str


class MethodRecord(TypedDict):
    """What a named method says of itself. `api.Method` explains the keys."""

    citation: str
    departures: list[str]
    published: PublishedRecord | None


class Scores(TypedDict):
    """What follows from a split's predictions and its test labels."""

    metrics: Metrics
    subgroups: dict[str, dict[str, Metrics]]
    """By attribute and value: `n`, `bias` and the task's metrics."""
    confusion: NotRequired[list[list[int]]]
    distribution: NotRequired[Metrics]
    """How near the predicted distributions of ratings are to the test images' own."""


class SplitRecord(Scores):
    seed: int
    fold: int
    n_train: PositiveInt
    n_held_out: NotRequired[NonNegativeInt]
    """Images of the training part that only chose the epoch, and were never trained on."""
    n_unused: NotRequired[NonNegativeInt]
    """Images of the training part that `train_fraction` left out."""
    n_test: PositiveInt
    n_synthetic: int
    n_dropped: NotRequired[int]
    validation: Metrics | None
    validation_caveat: NotRequired[str | None]
    """Why the validation score may be too high, if it may."""
    chosen: NotRequired[dict[str, Any]]
    class_counts: NotRequired[dict[str, dict[str, int]]]
    augmenter: dict[str, Any]
    pretraining: NotRequired[dict[str, dict[str, Any]]]
    curve: NotRequired[Curve]
    seconds: NotRequired[float]
    hardware: NotRequired[dict[str, Any]]


class Blocks(TypedDict):
    """The jackknife of a run on one split. Which image is in which block is not stored."""

    deal: str
    """A hash of the blocks. Two runs can be paired block by block only if it agrees."""
    left_out: dict[str, Annotated[list[FiniteFloat], Field(min_length=2)]]
    """Each metric that is defined, with each block left out in turn, averaged over the seeds."""


class WithoutCopies(TypedDict):
    n_left_out: PositiveInt
    """How many test images have a copy in their training part."""
    metrics: Metrics
    """The mean over the splits, without those images."""


class Cost(TypedDict):
    """The time that a run takes from an empty cache."""

    seconds: FiniteFloat
    stages: dict[str, FiniteFloat]
    hardware: str


class Record(TypedDict):
    schema: Literal[1]
    id: str
    name: str | None
    config: ConfigRecord
    departures: list[str]
    method: NotRequired[MethodRecord]
    control: NotRequired[str]
    """The head that this run's head is to be tested against."""
    sources: NotRequired[list[Source]]
    fingerprint: Annotated[str, Field(pattern="^[0-9a-f]+$")]
    metrics: Summary
    pooled: NotRequired[bool]
    """True if a test part was too small for statistics of its own. `metrics` then comes from all
    the folds' predictions together."""
    blocks: NotRequired[Blocks | None]
    """None over folds, and where the test part is too small."""
    without_copies: NotRequired[WithoutCopies | None]
    """None if so few test images have a copy in training that it could reveal their labels."""
    intervals: NotRequired[dict[str, Interval]]
    """In a test on another dataset, each metric's 95% interval over the test images."""
    validation: Summary | None
    data: DataRecord
    backbone: BackboneRecord
    seconds: NotRequired[float]
    cost: NotRequired[Cost]
    finished: NotRequired[str]
    grid: NotRequired[str]
    """The sweep file of a tuned result."""
    from_objects: NotRequired[bool]
    """True if the run was given Python objects, so that no command can make it."""
    display_names: NotRequired[dict[str, list[str]]]
    """By kind, what each plugin calls itself in tables."""
    versions: NotRequired[dict[str, str]]
    numerics: NotRequired[int]
    """The edition of fbpbench's arithmetic that made the predictions. See `stamp.NUMERICS`."""
    stamp: StampRecord
    splits: Annotated[list[SplitRecord], Field(min_length=1)]


def run_id(config: ConfigRecord, data: object) -> str:
    """The plugins, task and protocol in words, then a hash of the configuration and the data."""
    plugins = config["dataset"], config["backbone"], config["augmenter"], config["head"]
    words = slug(*(plugin["name"] for plugin in plugins), config["task"][:3], config["protocol"])
    return f"{words}_{digest(config, data)[:8]}"


def slug(*words: str) -> str:
    return "_".join(re.sub(r"[^a-z0-9]+", "-", word.lower().replace(":", "to")) for word in words)


def is_imported(run: str) -> bool:
    """Whether an id is that of imported predictions."""
    return run.split("_")[1:4] == ["imported", "none", "none"]


def training_size(split: SplitRecord) -> int:
    """The size of the split's training part, with any images that were not trained on."""
    return split["n_train"] + split.get("n_held_out", 0) + split.get("n_unused", 0)
