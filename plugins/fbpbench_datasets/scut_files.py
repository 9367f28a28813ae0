"""SCUT-FBP5500's own kinds of file: its workbook, its landmarks, and Hugging Face's parquet."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import Files, Ratings, Row, UserError

_RATINGS: dict[object, int] = {key: n for n in range(1, 6) for key in (n, str(n))}


def read_workbook(workbook: Path, files: Files) -> Ratings:
    """The 330,000 ratings by file name. Only the first sheet has them all."""
    try:
        with CalamineWorkbook.from_path(workbook) as book:
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    except CalamineError as error:
        raise UserError(f"{workbook} is not a readable workbook: {error}.") from error
    header = [str(cell).strip().lower() for cell in (rows[0] if rows else ())]
    if not {"filename", "rating"} <= set(header):
        raise UserError(f"The first sheet of {workbook} has no Filename and Rating columns.")
    name, rating = header.index("filename"), header.index("rating")
    values = defaultdict(list)
    for number, row in enumerate(rows[1:], 2):
        if row[rating] in _RATINGS:
            values[str(row[name])].append(_RATINGS[row[rating]])
        elif row[name]:
            raise UserError(f"{workbook} row {number}: the rating {row[rating]!r} is not 1 to 5.")
    if "rater" not in header:
        return Ratings(values)
    rater = header.index("rater")
    return Ratings(values, len({row[rater] for row in rows[1:] if row[name]}))


def read_landmarks(file: Path) -> tuple[tuple[float, float], ...] | None:
    """A little-endian count, then that many pairs of float32 x and y. None for a file that lists
    no points, as one of the official release's does."""
    content = file.read_bytes()
    count = int.from_bytes(content[:4], "little")
    if len(content) == 4 + 8 * count:
        points = tuple(struct.iter_unpack("<2f", content[4:]))
        if all(math.isfinite(value) for point in points for value in point):
            return points or None
    raise UserError(f"{file} is damaged. Restore it from the official zip.")


def unpack_parquet(paths: Sequence[Path], files: Files) -> tuple[Path, list[Row]]:
    """A cached folder of the images that lie inside the files, and the rows that label them."""

    def write_images(folder: Path) -> None:
        for place, record in _records(paths, "image"):
            image = record["image"]
            content = image["bytes"] if isinstance(image, dict) else image
            if content and (name := _name(record)):
                if (folder / name).exists() and (folder / name).read_bytes() != content:
                    raise UserError(f"{place}: another row has a different image called {name}.")
                (folder / name).write_bytes(content)

    rows = [
        Row({"image": _name(record), "score": str(record["beauty_score"] or "")}, place)
        for place, record in _records(paths, "beauty_score")
    ]
    return files.derived(["scut-parquet", *paths], write_images), rows


def _name(record: dict[str, Any]) -> str:
    # The last part alone, so that no name can lead out of the folder.
    name = PureWindowsPath(record["image_name"] or "").name.strip(".")
    return f"{name}.jpg" if name and "." not in name else name


def _records(paths: Sequence[Path], column: str) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow.parquet  # slow to import

    columns = ["image_name", column]
    for path in paths:
        try:
            with pyarrow.parquet.ParquetFile(path) as file:
                if lacking := set(columns) - set(file.schema_arrow.names):
                    raise UserError(f"{path} has no column {' or '.join(sorted(lacking))}.")
                batches = file.iter_batches(256, columns=columns)
                for number, record in enumerate((r for b in batches for r in b.to_pylist()), 1):
                    yield f"{path.name} row {number}", record
        except pyarrow.ArrowException as error:
            raise UserError(f"{path} is not a readable parquet file: {error}") from error
