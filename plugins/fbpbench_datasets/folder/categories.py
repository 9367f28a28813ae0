"""What the user's cells mean: a number, nothing, or an image's class, person or subgroup."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import isnan, nan

from fbpbench.api import Files, Row, Sample, Scale, UserError
from fbpbench_datasets.folder.options import FolderOptions

USUAL_SUBGROUPS = ("gender", "sex", "ethnicity", "race")
_MOST_CODES = 10
_UNKNOWN = frozenset(
    {
        *("", "na", "nan", "null", "nil", "undefined", "unknown", "unk", "missing", "tbd"),
        *("notavailable", "notapplicable", "notknown", "unspecified", "notspecified", "nodata"),
    }
)


def folded(cell: str) -> str:
    """One spelling for any letter case, and for an accent that is stored apart from its letter."""
    return unicodedata.normalize("NFC", cell).casefold()


def is_unknown(cell: str) -> bool:
    """Whether a cell says that there is no value, as `N/A`, `#N/A`, `NaN`, `?` and `-` do."""
    return re.sub(r"[\s._/#?<>()\[\]\u2013\u2014-]", "", cell.casefold()) in _UNKNOWN


@lru_cache(maxsize=4096)
def parse_rating(cell: str) -> float | None:
    """A number, None for no rating, or NaN for anything else."""
    try:
        return Row({"rating": cell}, "").number("rating")
    except ValueError:
        return None if is_unknown(cell) else nan


def numbers(cells: Iterable[str]) -> list[float]:
    return [n for cell in cells if (n := parse_rating(cell)) is not None and not isnan(n)]


def class_scale(options: FolderOptions, cells: Iterable[str], header: str | None) -> Scale:
    """`header` is that of the class column, if there is one, and `cells` are its values."""
    if options.class_edges:
        numbers = tuple(map(str, range(len(options.class_edges) + 1)))
        return Scale(options.score_range, options.class_names or numbers)
    if header is None:
        return Scale(options.score_range)
    if options.class_names:
        return Scale(options.score_range, options.class_names)
    names = sorted({class_key(cell) for cell in cells if not is_unknown(cell)})
    if fraction := next((name for name in names if "." in name and _is_number(name)), None):
        raise UserError(
            f"The class {fraction} looks like a score. To read it as one, add "
            f"--set dataset.score_column={header}."
        )
    ordered = all(map(_is_number, names))
    names = sorted(names, key=float) if ordered else names
    return Scale(options.score_range, tuple(names), ordered, classes_declared=False)


def class_number(
    options: FolderOptions, scale: Scale, cell: str | None, score: float | None
) -> int | None:
    """Raises a ValueError for a cell that is not a class."""
    if options.class_edges:
        return bisect_right(options.class_edges, score or 0)
    if cell is None:
        return None
    keys = [class_key(name) for name in scale.class_names]
    if class_key(cell) in keys:
        return keys.index(class_key(cell))
    if is_unknown(cell):
        raise ValueError("no class")
    raise ValueError(f"the class {cell!r} is not in class_names")


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """One spelling for `2`, `2.0` and `2,0`, and for `High` and `high`."""
    found = numbers([name])
    return f"{found[0]:g}" if found else folded(name)


def _is_number(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def with_known_groups(samples: Sequence[Sample], files: Files) -> list[Sample]:
    """Drops the persons and subgroups that mean "unknown", and subgroups that are measurements."""
    unknown: Counter[str] = Counter()

    def is_known(column: str, value: str) -> bool:
        words = ["-9", "-99", "-999"]
        if column in ("person", *USUAL_SUBGROUPS):  # elsewhere `none` may be a group: makeup=none
            words.append("none")
        if column == "person":  # a subgroup may be coded as -1 and 1
            words.append("-1")
        if is_unknown(value) or value.removesuffix(".0") in words:
            unknown[f"{column} {value!r}"] += 1
            return False
        return True

    samples = [
        replace(
            sample,
            person=sample.person if sample.person and is_known("person", sample.person) else None,
            subgroups={k: value for k, value in sample.subgroups.items() if is_known(k, value)},
        )
        for sample in samples
    ]
    if unknown:
        listed = ", ".join(f"{cell} ({count:,} images)" for cell, count in unknown.items())
        files.note(f"These values are read as unknown, and form no group: {listed}.")

    measured = set()
    for column in sorted({column for sample in samples for column in sample.subgroups}):
        if _are_measurements({s.subgroups[column] for s in samples if column in s.subgroups}):
            measured.add(column)
            files.note(
                f"The column {column!r} holds numbers, not categories, so it gives no subgroups. "
                "To report errors by it, add a column of named ranges."
            )
    return [
        replace(s, subgroups={k: v for k, v in s.subgroups.items() if k not in measured})
        for s in samples
    ]


def _are_measurements(values: set[str]) -> bool:
    """A few whole numbers are codes for categories, as in gender=0 and gender=1."""
    found = numbers(values)
    if 2 * len(found) <= len(values):
        return False
    return len(found) > _MOST_CODES or not all(number.is_integer() for number in found)
