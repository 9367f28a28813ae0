"""What the published datasets share: `name value` lists, found anywhere under a folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from fbpbench.api import Files, Problem, Row, TableFormat, UserError

_LIST = TableFormat(
    {
        "image": ("image", "image name", "file name", "name", "path"),
        "score": ("score", "beauty score", "rating", "label"),
    },
    headerless=("image", "score"),
)


def read_list(path: Path, files: Files) -> list[Row]:
    return files.table(path, _LIST)


def named(paths: Iterable[Path], name: str) -> Path | None:
    """The file of that name, in any letter case. Copies are fine; rivals are refused."""
    found = [path for path in paths if path.name.lower() == name.lower()]
    for other in found[1:]:
        if sorted(other.read_bytes().splitlines()) != sorted(found[0].read_bytes().splitlines()):
            raise UserError(f"{found[0]} and {other} differ. Give a folder that holds only one.")
    return found[0] if found else None


def scored_rows(
    rows: Iterable[Row], find: Callable[[str], Path], problems: list[Problem]
) -> Iterator[tuple[Row, Path, float]]:
    """Each usable row with its image and its value. The others go to `problems`."""
    for row in rows:
        try:
            yield row, find(row.cells["image"]), row.number("score")
        except LookupError as error:
            problems.append(Problem("missing", row.cells["image"], row.place, str(error)))
        except ValueError as error:
            problems.append(Problem("label", row.cells["image"], row.place, str(error)))
