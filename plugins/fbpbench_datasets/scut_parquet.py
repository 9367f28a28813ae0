"""The Hugging Face re-packaging of SCUT-FBP5500, whose images lie inside parquet files."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow
import pyarrow.parquet

from fbpbench.api import Files, Row, UserError


def unpack_parquet(paths: Sequence[Path], files: Files) -> tuple[Path, list[Row]]:
    """A cached folder of the images, and the rows that label them."""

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
