"""The person and the subgroups of each of the user's images."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fbpbench.api import Files, Row, Sample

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
    numbers = []
    for value in values:
        try:
            numbers.append(Row({"value": value}, "").number("value"))
        except ValueError:
            continue
    if 2 * len(numbers) <= len(values):
        return False
    return len(numbers) > _MOST_CODES or not all(number.is_integer() for number in numbers)
