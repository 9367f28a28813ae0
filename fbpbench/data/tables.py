"""Reads label tables and split files: delimited text or workbooks, with or without a title."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import Row, TableFormat, UserError

MAX_BYTES = 500 * 2**20
_TITLE_LINES = 50
_DELIMITERS = ("\t", ";", ",", "|", " ")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

Line = tuple[int, list[str]]  # the row number that an editor shows, and the cells


def read_table(path: Path, form: TableFormat) -> list[Row]:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB for a table.")
    read = _workbook if path.suffix.lower() in _WORKBOOKS else _text
    rows = read(path, form)
    if not rows:
        raise UserError(f"{path} has a header but no rows.")
    return rows


def _text(path: Path, form: TableFormat) -> list[Row]:
    try:
        text = path.read_text(form.encoding)
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{path} cannot be read as {form.encoding.removesuffix('-sig')} text ({error}). "
            f"Save it as UTF-8{_or_set(form, 'encoding', 'cp1252 or utf-16, say')}."
        ) from error
    top = "\n".join(text.split("\n", _TITLE_LINES)[:_TITLE_LINES])
    try:
        for delimiter in _DELIMITERS:
            if _header(list(_lines(top, delimiter)), form):
                return _rows(path, list(_lines(text, delimiter)), form, delimiter)
        for delimiter in _DELIMITERS if form.headerless else ():
            if _is_bare_list(next(_lines(top, delimiter), (0, []))[1], form, delimiter):
                return _rows(path, list(_lines(text, delimiter)), form, delimiter)
    except csv.Error as error:
        raise UserError(f"{path} is not a table, or a quote is not closed: {error}.") from error
    raise _no_header(path, form)


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    number = 1
    for cells in reader:
        if any(cell.strip() for cell in cells):
            yield number, [cell.strip() for cell in cells]
        number = reader.line_num + 1


def _workbook(path: Path, form: TableFormat) -> list[Row]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in book.sheet_names
                if form.sheet in (None, name)
            }
    except CalamineError as error:
        raise UserError(f"{path} is not a readable workbook: {error}.") from error
    if not sheets:
        raise UserError(f"{path} has no sheet {form.sheet!r}.")
    tables = {}
    for name, cells in sheets.items():
        numbered = enumerate(([_cell(value) for value in row] for row in cells), 1)
        lines = [line for line in numbered if any(line[1])]
        if _header(lines, form) or (lines and _is_bare_list(lines[0][1], form, None)):
            tables[name] = lines
    if not tables:
        raise _no_header(path, form)
    if len(tables) > 1:
        raise UserError(
            f"{path} has a table on several sheets: {', '.join(tables)}. "
            f"Keep one{_or_set(form, 'sheet', 'its name')}."
        )
    return _rows(path, tables.popitem()[1], form, None)


def _cell(value: Any) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if whole else value).strip()


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


def _matches(cells: Sequence[str], form: TableFormat) -> dict[str, list[int]]:
    plain = [_plain(cell) for cell in cells]
    found = {}
    for key, headers in form.columns.items():
        wanted = {_plain(header) for header in headers}
        if places := [place for place, cell in enumerate(plain) if cell in wanted]:
            found[key] = places
    return found


def _header(lines: Sequence[Line], form: TableFormat) -> Line | None:
    """The line near the top that names the image column and the most others."""

    def known(line: Line) -> tuple[int, int]:
        found = _matches(line[1], form)
        return len(found) * ("image" in found), -len(line[1])

    best = max(lines[:_TITLE_LINES], key=known, default=None)
    return best if best and known(best)[0] > 1 else None


def _is_bare_list(cells: Sequence[str], form: TableFormat, delimiter: str | None) -> bool:
    """Whether a first line is a name and a number, as in the lists that datasets publish."""
    width = len(form.headerless)
    fits = len(cells) >= width if delimiter == " " else len(cells) == width
    if not (width and fits and re.fullmatch(r"-?\d+([.,]\d+)?", cells[-1])):
        return False
    return not (delimiter == "," and re.search(r" -?\d+$", cells[0]))  # `a.jpg 3,5`


def _rows(path: Path, lines: list[Line], form: TableFormat, delimiter: str | None) -> list[Row]:
    header = _header(lines, form)
    if header:
        lines, names = lines[lines.index(header) + 1 :], header[1]
        places = {}
        for key, found in _matches(names, form).items():
            if len(found) > 1:
                rivals = " or ".join(repr(names[place]) for place in found)
                raise UserError(
                    f"{path} row {header[0]}: the {key} could be in column {rivals}. "
                    f"Rename one{_or_set(form, key, 'its header')}."
                )
            places[key] = found[0]
    else:
        names = list(form.headerless)
        places = {key: place for place, key in enumerate(names)}
    width = max(place for place, name in enumerate(names) if name) + 1
    rows = []
    for number, cells in lines:
        extra, image = len(cells) - width, places["image"]
        if delimiter == " " and extra > 0:  # an unquoted name with spaces
            cells[image : image + extra + 1] = [" ".join(cells[image : image + extra + 1])]
        elif delimiter and any(cells[width:]):
            raise UserError(
                f"{path} row {number} has {len(cells)} cells under {width} headers. Put quotes "
                f"around names and numbers that hold a {delimiter!r}, or save it as xlsx."
            )
        if delimiter and any(_holds_a_row(cell, delimiter, width) for cell in cells):
            raise UserError(f"{path} row {number} opens a quote that runs over the next rows.")
        cells += [""] * (width - len(cells))
        rows.append(Row({k: cells[at] for k, at in places.items()}, f"{path.name} row {number}"))
    return rows


def _holds_a_row(cell: str, delimiter: str, width: int) -> bool:
    return any(line.count(delimiter) >= width - 1 for line in cell.split("\n")[1:])


def _no_header(path: Path, form: TableFormat) -> UserError:
    columns = "".join(
        f"\n  {key}: {', '.join(headers)}{_or_set(form, key, 'its header')}"
        for key, headers in form.columns.items()
        if key == "image" or key in form.settings or not form.settings
    )
    return UserError(f"{path} has no header row that names an image column and a label:{columns}")


def _or_set(form: TableFormat, key: str, value: str) -> str:
    return f", or set {form.settings[key]} to {value}" if key in form.settings else ""
