"""Finds the user's label tables, and the folder of their images."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from fbpbench.api import Files, UserError

Side = Literal["train", "test"]
SIDES: dict[str, Side] = {
    "train": "train",
    "training": "train",
    "val": "train",
    "valid": "train",
    "validation": "train",
    "test": "test",
    "testing": "test",
}
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".jsonl", ".parquet")
_SIDE = "|".join(SIDES)
_LABELS = "labels|metadata|ratings|scores"
# The names of tables, in order of preference. Only the first that any file has is used.
_NAMES = (
    r"labels\.(csv|tsv|txt|xlsx)",
    r"(labels|metadata)\.\w+",
    rf"(({_LABELS})[-_ ])?({_SIDE})([-_ ]({_LABELS}))?\.\w+",
    r"(ratings|scores)\.\w+",
    r".*(?<!\.txt)",
)


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """For messages: `labels.csv`, or `train/metadata.csv` if there are several tables."""
    part: str | None = None
    """`train`, `val`, `test` or the like, if the table lists one part of a split."""


def find_tables(root: Path, files: Files, of_ratings: bool) -> list[Source]:
    """The one label table under a folder, or one for each part of a split, or none. If the user
    says that they are tables `of_ratings`, there may be one for each rater."""
    candidates = [file for file in files.walk(root) if file.suffix.lower() in (*_SUFFIXES, ".txt")]
    for name in _NAMES:
        if tables := [file for file in candidates if re.fullmatch(name, file.name.lower())]:
            break
    if len(tables) <= 1:
        return [Source(table, table.name) for table in tables]
    names = [table.relative_to(root) for table in tables]
    parts = [part_of([*name.parent.parts, *re.split("[-_ ]", name.stem)]) for name in names]
    if None in parts or len(set(parts)) < len(parts):
        if not of_ratings:
            raise UserError(
                f"There are several label tables: {', '.join(map(str, tables[:10]))}. If each "
                "holds one rater's ratings, add --set dataset.layout=ratings to read them all. "
                "Otherwise give one as --data-dir."
            )
        files.note(f"Tables that are read as one rater's each, in order of name: {len(tables):,}.")
        # A file's name may be its rater's id, which no result may hold.
        return [Source(table, f"table {number}") for number, table in enumerate(tables, 1)]
    return [
        Source(table, name.as_posix(), part)
        for table, name, part in zip(tables, names, parts, strict=True)
    ]


def part_of(words: Sequence[str]) -> str | None:
    """The last of these words that names a part of a split."""
    return next((word.lower() for word in reversed(words) if word.lower() in SIDES), None)


def image_folder(given: Path, near: Path, files: Files) -> Path:
    """The folder that `dataset.images` means.

    A result keeps only the folder's name. To verify one, a folder of that name is looked for
    from the table upwards, then in the working folder and in FBPBENCH_DATA.
    """
    if given.is_absolute():
        return files.unpack(given)
    homes = [near, *near.parents, Path.cwd(), Path(os.environ.get("FBPBENCH_DATA", "."))]
    places: Iterable[Path] = (
        place for home in homes for place in (home / given, *_below(home, given, near))
    )
    if found := next((place for place in places if place.exists()), None):
        return files.unpack(found.absolute())
    raise UserError(
        f"The run read its images from a folder called {given}, which is not near {near}. "
        "Run this command from the folder that holds it."
    )


def _below(home: Path, name: Path, near: Path) -> list[Path]:
    """Places one level deeper, though only in the folders closest to the table."""
    if home not in (near, near.parent):
        return []
    return sorted(folder / name for folder in home.iterdir() if os.access(folder, os.X_OK))
