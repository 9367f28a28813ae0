"""What the published datasets share: `name value` lists, found anywhere under a folder."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from fbpbench.api import (
    IMAGE_HEADERS,
    OTHER_IMAGE_HEADERS,
    Files,
    Finder,
    Problem,
    Row,
    TableFormat,
    UserError,
)
from fbpbench_datasets.ids import name_hash, shown_name

_LIST = TableFormat(
    {"image": IMAGE_HEADERS, "score": ("score", "beauty score", "rating", "label")},
    headerless=("image", "score"),
    fallbacks={"image": ("name", *OTHER_IMAGE_HEADERS)},
)


def read_list(path: Path, files: Files) -> list[Row]:
    return files.table(path, _LIST)


def source_of(parts: Iterable[Iterable[str]], official: str) -> Literal["official", "listed"]:
    """Whether the names in each part of a split are the published ones, whose hash is given."""
    return "official" if split_hash(parts) == official else "listed"


def split_hash(parts: Iterable[Iterable[str]]) -> str:
    text = "\n\n".join("\n".join(sorted(set(names))) for names in parts)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def home(path: Path, usual_names: Sequence[str], marks: Sequence[str], files: Files) -> Path:
    """The dataset's own folder, though `path` may be a zip or a folder of several datasets.

    `marks` are the names of its label files, in small letters.
    """
    root = files.unpack(path)
    for inside in (files.unpack(root / name) for name in usual_names if (root / name).exists()):
        if any(file.name.lower() in marks for file in files.walk(inside)):
            return inside
    return root


def _lines(path: Path) -> object:
    return sorted(path.read_bytes().splitlines())


def named(
    paths: Iterable[Path], name: str, content: Callable[[Path], object] = _lines
) -> Path | None:
    """The file of that name, in any letter case. Copies are fine; rivals are refused."""
    found = [path for path in paths if path.name.lower() == name.lower()]
    for other in found[1:]:
        if content(other) != content(found[0]):
            raise UserError(f"{found[0]} and {other} differ. Give a folder that holds only one.")
    return found[0] if found else None


def scored_rows(
    rows: Sequence[Row], find: Finder, problems: list[Problem]
) -> Iterator[tuple[Row, Path, float]]:
    """Each usable row with its image and its value. The others go to `problems`."""
    images = find.all(row.cells["image"] for row in rows)
    for row in rows:
        name, image = shown_name(row.cells["image"]), images[row.cells["image"]]
        if isinstance(image, LookupError):
            problems.append(Problem("missing", name, row.place, str(image)))
            continue
        try:
            yield row, image, row.number("score")
        except ValueError as error:
            problems.append(Problem("label", name, row.place, str(error)))


def listed_copies(listing: str, ids: Mapping[str, str]) -> list[tuple[str, str]]:
    """The photographs that a dataset has twice, cropped or scaled in two ways. `listing` has pairs
    of hashes of names, and `ids` has each sample's id, by the name that was hashed.

    The harness's own search found them, and `benchmarks/copies.py` checks that it still does.
    Listing them spares every user that search.
    """
    known = {name_hash(name): sample for name, sample in ids.items()}
    pairs = (pair.split(":") for pair in listing.split())
    return [(known[a], known[b]) for a, b in pairs if a in known and b in known]
