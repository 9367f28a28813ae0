"""Reads label tables and split files: finds the header, and gives each column its key.

The lines are read one at a time, so a table of millions of ratings is never held in memory.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from fbpbench.api import Row, Table, TableFormat, UserError
from fbpbench.data.reading import table_files
from fbpbench.data.reading.table_files import Line, or_set

MAX_BYTES = 500 * 2**20
_TITLE_LINES = 50
_DELIMITERS = ("\t", ";", ",", "|", " ")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_RECORDS = {".jsonl": table_files.json_lines, ".parquet": table_files.parquet_lines}


def read_table(path: Path, form: TableFormat) -> list[Row]:
    table = open_table(path, form)
    return [
        Row({key: cells[at] for key, at in table.columns.items()}, f"{path.name} row {number}")
        for number, cells in table.lines
    ]


def open_table(path: Path, form: TableFormat) -> Table:
    if not path.is_file():
        raise UserError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB for a table.")
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        return _table(path, _sheet(path, form), form, None)
    if suffix in _RECORDS:
        if form.headers:
            raise UserError(f"{path} names its own columns, so they cannot be given.")
        return _table(path, _RECORDS[suffix](path, form), form, None)
    delimiter = _delimiter(path, form)
    return _table(path, table_files.text_lines(path, form, delimiter), form, delimiter)


def _delimiter(path: Path, form: TableFormat) -> str:
    tops = {d: list(table_files.text_lines(path, form, d, _TITLE_LINES)) for d in _DELIMITERS}
    for delimiter, top in tops.items():
        if _header(top, form):
            return delimiter
    for delimiter, top in tops.items():
        if _needs_no_header(top, form, delimiter):
            return delimiter
    raise _no_header(path, form)


def _sheet(path: Path, form: TableFormat) -> list[Line]:
    tables = {
        name: lines
        for name, lines in table_files.sheets(path, form).items()
        if _header(lines, form) or _needs_no_header(lines, form, None)
    }
    if not tables:
        raise _no_header(path, form)
    if len(tables) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(tables)}. "
            f"Keep one{or_set(form, 'sheet', 'its name')}."
        )
    return tables.popitem()[1]


@lru_cache(maxsize=4096)
def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", header).casefold())


def _matches(cells: Sequence[str], form: TableFormat) -> dict[str, list[int]]:
    """For each key, the places of the cells that are one of its headers."""
    plain = [_plain(cell) for cell in cells]
    found = {}
    for key, headers in form.columns.items():
        wanted = {_plain(header) for header in headers}
        if places := [place for place, cell in enumerate(plain) if cell in wanted]:
            found[key] = places
    for key, headers in form.fallbacks.items():
        for header in map(_plain, headers):
            if key not in found and header in plain:
                found[key] = [plain.index(header)]
    return found


def _header(lines: Sequence[Line], form: TableFormat) -> Line | None:
    """The line near the top that names the image column and the most others."""

    def known(line: Line) -> tuple[int, int]:
        found = _matches(line[1], form)
        if "image" in form.columns and "image" not in found:
            return 0, 0
        others = set(line[1]) - {line[1][places[0]] for places in found.values()}
        n_ratings = sum(map(form.holds_ratings, others)) if form.holds_ratings else 0
        return len(found) + n_ratings, -len(line[1])

    best = None if form.headers else max(lines[:_TITLE_LINES], key=known, default=None)
    return best if best and known(best)[0] > 1 else None


def _needs_no_header(lines: Sequence[Line], form: TableFormat, delimiter: str | None) -> bool:
    """Whether the first line fits the given headers, or is a name and a number as in the lists
    that datasets publish."""
    width = len(form.headers or form.headerless)
    if not (width and lines):
        return False
    cells = lines[0][1]
    while len(cells) > width and not cells[-1]:
        cells = cells[:-1]
    if not (len(cells) >= width if delimiter == " " else len(cells) == width):
        return False
    if form.headers:
        return True
    if not re.fullmatch(r"-?\d+([.,]\d+)?", cells[-1]):
        return False
    return not (delimiter == "," and re.search(r" -?\d+$", cells[0]))  # `a.jpg 3,5`


def _table(path: Path, lines: Iterable[Line], form: TableFormat, delimiter: str | None) -> Table:
    rest = iter(lines)
    top = list(islice(rest, _TITLE_LINES))
    if header := _header(top, form):
        top, headers = top[top.index(header) + 1 :], header[1]
        columns = _columns(path, headers, form)
    elif form.headers:
        headers = list(form.headers)
        columns = _columns(path, headers, form)
    elif _needs_no_header(top, form, delimiter):
        headers = list(form.headerless)
        columns = {key: place for place, key in enumerate(headers)}
    else:
        raise _no_header(path, form)
    if not top:
        raise UserError(f"{path} has a header but no rows.")
    if not form.headers:
        headers = headers[: max(place for place, name in enumerate(headers) if name) + 1]
    even = _even_lines(path, chain(top, rest), headers, columns.get("image"), delimiter)
    return Table(headers, columns, even)


def _columns(path: Path, headers: Sequence[str], form: TableFormat) -> dict[str, int]:
    found = _matches(headers, form)
    if "image" in form.columns and "image" not in found:
        raise UserError(f"None of the columns given for {path} is called 'image'.")
    for key, places in found.items():
        if len(places) > 1:
            rivals = " or ".join(repr(headers[place]) for place in places)
            raise UserError(
                f"{path}: the {key} could be in column {rivals}. "
                f"Rename one{or_set(form, key, 'its header')}.{form.advice}"
            )
    return {key: places[0] for key, places in found.items()}


def _even_lines(
    path: Path, lines: Iterable[Line], headers: list[str], image: int | None, delimiter: str | None
) -> Iterator[Line]:
    """The lines, each with one cell for each header."""
    width = len(headers)
    for number, cells in lines:
        if (extra := len(cells) - width) > 0:
            if delimiter == " " and image is not None:  # an unquoted name with spaces
                cells[image : image + extra + 1] = [" ".join(cells[image : image + extra + 1])]
            elif delimiter and any(cells[width:]):
                raise UserError(
                    f"{path} row {number} has {len(cells)} cells under {width} headers. Put quotes "
                    f"around names and numbers that hold a {delimiter!r}, or save it as xlsx."
                )
            del cells[width:]
        elif extra:
            cells += [""] * -extra
        if delimiter and "\n" in "".join(cells) and _swallows_a_row(cells, delimiter):
            raise UserError(f"{path} row {number} opens a quote that runs over the next rows.")
        if cells != headers:  # files that were joined end to end repeat their header
            yield number, cells


def _swallows_a_row(cells: Sequence[str], delimiter: str) -> bool:
    later_lines = (line for cell in cells for line in cell.split("\n")[1:])
    return any(line.count(delimiter) >= len(cells) - 1 for line in later_lines)


def _no_header(path: Path, form: TableFormat) -> UserError:
    if form.headers:
        return UserError(f"The first row of {path} does not have {len(form.headers)} cells.")
    if "image" not in form.columns:
        return UserError(f"{path} has no header row that names images.{form.advice}")
    columns = "".join(
        f"\n  {key}: {', '.join(headers)}{or_set(form, key, 'its header')}"
        for key, headers in form.columns.items()
        if headers and (key == "image" or key in form.settings or not form.settings)
    )
    return UserError(
        f"{path} has no header row that names an image column and a label:{columns}{form.advice}"
    )
