"""The contract of a dataset, and the samples that it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Protocol

from fbpbench.api.plugin import Extra, Plugin, Task, option

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

PROTOCOLS = ("5fold", "8:2", "official")
IMAGE_HEADERS = ("image", "image name", "image path", "file", "file name", "file path", "path")
"""The headers that name the image column of any table: labels, a split file or predictions."""
OTHER_IMAGE_HEADERS = ("stimulus", "stim", "image file", "image id", "image url", "img", "face id")
"""Those to try, in this order, in a table that has none of the above."""
ListSource = Literal["official", "listed"]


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
    """The fold in which the dataset's own lists test this sample."""
    split: Literal["train", "test"] | None = None
    """Its side of the dataset's own train/test split."""
    row: str = ""
    """Where it is listed, for messages: `labels.csv row 7`."""
    synthetic: bool = False
    copy_of: str | tuple[str, ...] | None = None
    """The id of the training sample that a synthetic one is made from, or the ids of several."""
    landmarks: tuple[tuple[float, float], ...] | None = None
    """Points (x, y) on the face, in the pixels of the dataset's own image file."""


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
    # Run ids hash a scale's repr, which this must therefore stay out of.
    subgroups: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False, hash=False)
    """For each attribute, such as `gender`, its values in the order of their codes. An attribute
    that is left out gets the values of each training part, in alphabetical order."""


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
class Ratings:
    """The single ratings behind the scores. The harness measures the raters' agreement on them."""

    values: Mapping[str, Sequence[float] | NDArray[float64]]
    """For each sample's id, its ratings in any order."""
    n_raters: int | None = None


@dataclass(frozen=True)
class Reading:
    """How a dataset read the user's files. `data check` and a run show it."""

    folder: Path
    """Where the images were looked for."""
    unlisted: Sequence[str] = ()
    """The images in that folder that no row lists."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """For each role, such as `score`, the header of the column that has it."""
    ignored: Sequence[str] = ()
    """The headers of the columns that were not read. Never put a rater's id here."""


@dataclass(frozen=True)
class FacePlace:
    """How large a dataset's faces are, and where they lie. Each field has the 1st, the 50th and
    the 99th percentile. `fbpbench data check --json` measures them."""

    size: tuple[float, ...]
    """The side of the aligned face, as a share of the image's."""
    x: tuple[float, ...]
    y: tuple[float, ...]
    """Its centre, as shares of the image's width and height."""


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
    fold_source: ListSource = "official"
    """`official` if the samples' folds are those that the dataset's authors published.
    `listed` if they come from any other list, such as the user's own."""
    split_source: ListSource = "official"
    """The same, for the samples' train/test split."""
    ratings: Ratings | None = None
    reading: Reading | None = None
    copies: Sequence[tuple[str, str]] | None = None
    """Every pair of ids that come from one photograph. With None, the harness finds the face in
    each image and searches for them."""
    public_labels: bool = False
    """True if anyone can get the labels. Predictions and their scores together give labels away,
    so only then does git take a run's predictions."""
    other_names: Mapping[str, str] = field(default_factory=dict)
    """Other names that outside files use for the samples, each with its sample's id."""


@dataclass(frozen=True)
class Part:
    """The training part of a split."""

    samples: Sequence[Sample]
    scale: Scale
    task: Task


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
    """For each key, the headers that mean it. The table must have the `image` column, if that
    key is given."""
    headerless: Sequence[str] = ()
    """The keys of the columns in a file that has no header, if such a file is allowed."""
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """For `encoding`, `sheet` and column keys: the option that settles a doubt, for messages."""
    fallbacks: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a key that `columns` does not find, further headers to try in order."""
    headers: Sequence[str] = ()
    """Headers for a file that has none. Its first line is then a row."""
    holds_ratings: Callable[[str], bool] | None = None
    """Whether a header without a key is that of a column of ratings. This helps to find the
    header row of a table that has a column for each rater or for each image."""
    advice: str = ""
    """Added to the message when no header row is found, or two columns have one key."""


@dataclass(frozen=True)
class Table:
    """A table that is read line by line, with all its columns."""

    headers: Sequence[str]
    columns: Mapping[str, int]
    """For each key that was found, the place of its column."""
    lines: Iterable[tuple[int, Sequence[str]]]
    """Each row's number, and its stripped cells, one for each header. It can be read once."""


class Finder(Protocol):
    """Matches listed names to the images under one folder."""

    @property
    def folder(self) -> Path: ...

    @property
    def images(self) -> Sequence[Path]:
        """Every image under the folder."""

    def __call__(self, name: str) -> Path:
        """The image that one name means. Raises LookupError with the reason."""

    def __contains__(self, name: str) -> bool:
        """Whether any image has this file name."""

    def all(self, names: Iterable[str]) -> Mapping[str, Path | LookupError]:
        """The image of each name in a table, or why it has none.

        Prefer this to single calls. With every name in view, it can tell a path from another
        machine from the path of a missing file, and can safely accept another extension.
        """


class Files(Protocol):
    """What the harness lends a dataset. Nothing is ever written to the user's folder."""

    def note(self, message: str) -> None: ...

    def ambiguous(self, message: str) -> None:
        """Stop, because the files may mean something else. The message names the option that
        settles it. This returns only for a finished run, whose fingerprint checks the reading."""

    def table(self, path: Path, form: TableFormat) -> list[Row]:
        """Read a label table: delimited text, a workbook, JSON Lines or parquet."""

    def open_table(self, path: Path, form: TableFormat) -> Table:
        """As `table`, for a table that is very long or has columns without a key."""

    def unpack(self, path: Path) -> Path:
        """A folder as it is, or a zip unpacked into the cache."""

    def walk(self, folder: Path) -> list[Path]:
        """Every file under a folder, less what operating systems leave behind."""

    def finder(self, folder: Path, pattern: str | None = None) -> Finder:
        """Finds images by name, or through a glob in which `{}` stands for the name."""

    def derived(self, key: Sequence[object], fill: Callable[[Path], None]) -> Path:
        """A cached folder, made once by `fill`. Paths in the key stand for their contents."""


@dataclass(frozen=True)
class Dataset(Plugin, ABC):
    usual_names: ClassVar[tuple[str, ...]] = ()
    """What its folder or zip is called under FBPBENCH_DATA."""
    instructions: ClassVar[str] = ""
    """Where to get it and how it is laid out; shown when it is not found."""
    needs_folder: ClassVar[bool] = True
    has_faces: ClassVar[bool] = True
    """False if the face detector is of no use on its images, as on drawings. They stay whole."""
    face_place: ClassVar[FacePlace | None] = None
    """`predict` crops a new photo to match this. With None, the harness measures it."""

    skip_bad: bool = option(False, "Go on without rows whose image or label is unusable.")

    @abstractmethod
    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        """List the samples. Labels that are slow to read may be left out unless `wanted`.

        A dataset with no official folds must give the same classes whatever is wanted, because
        generated folds are stratified by them.
        """

    def advice(self, task: Task, data: Data) -> str:
        """A sentence on how to get the labels that the task needs and the data lack, if any."""
        return ""
