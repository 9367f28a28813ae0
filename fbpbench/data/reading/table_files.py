"""Each kind of table file as numbered lines of text cells. Empty lines are left out."""

import csv
import json
import reprlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import TableFormat, UserError

Line = tuple[int, list[str]]  # the row number that an editor shows, and the cells
MAX_COLUMNS = 200_000


def text_lines(
    path: Path, form: TableFormat, delimiter: str, limit: int | None = None
) -> Iterator[Line]:
    lines: Iterator[str] = islice(_decoded(path, form), limit)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for padded in reader:
            _check_width(path, len(padded))
            cells = [cell.strip() for cell in padded]
            is_hint = number == 1 and cells[:1] == ["sep="]  # Excel's line that names the delimiter
            if any(cells) and not is_hint:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if limit is None:  # a glance at the top may be with the wrong delimiter
            raise UserError(f"{path} is not a table, or a quote is not closed: {error}.") from error


def sheets(path: Path, form: TableFormat) -> dict[str, list[Line]]:
    found = {}
    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                if form.sheet in (None, name):
                    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                    rows = (list(map(_cell, row)) for row in sheet.to_python(skip_empty_area=False))
                    found[name] = [line for line in enumerate(rows, 1) if any(line[1])]
    except CalamineError as error:
        raise UserError(f"{path} is not a readable workbook: {error}.") from error
    if not found:
        raise UserError(f"{path} has no sheet {form.sheet!r}.")
    return found


def json_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    """The first line, number 0, has the keys of all the objects."""
    keys: dict[str, None] = {}
    for _, record in _objects(path, form):
        keys |= dict.fromkeys(record)
        _check_width(path, len(keys))
    yield 0, list(keys)
    for number, record in _objects(path, form):
        yield number, [_cell(record.get(key)) for key in keys]


def parquet_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    """The first line, number 0, has the names of the columns that hold text or numbers."""
    import pyarrow.parquet  # slow to import

    def is_simple(kind: Any) -> bool:
        types = pyarrow.types
        kind = getattr(kind, "storage_type", kind)  # a tensor is stored as a list
        kind = kind.value_type if types.is_dictionary(kind) else kind
        return not (types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind))

    def values(column: Any) -> Any:
        if isinstance(column.type, pyarrow.BaseExtensionType | pyarrow.FixedSizeBinaryType):
            return column.to_pylist()  # a UUID may be a person's or a rater's id
        # Arrow writes the float32 1.7 as "1.7", where Python would give 1.7000000476837158.
        return column.cast("string").to_pylist()

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = [field.name for field in file.schema_arrow if is_simple(field.type)]
            yield 0, names
            batches = file.iter_batches(columns=names)
            rows = (row for b in batches for row in zip(*map(values, b.columns), strict=True))
            for number, row in enumerate(rows, 1):
                if any(cells := [_cell(value) for value in row]):
                    yield number, cells
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable parquet file: {error}") from error


def or_set(form: TableFormat, key: str, value: str) -> str:
    """The end of a sentence that names the option for `key`, if the dataset has one."""
    return f", or set {form.settings[key]} to {value}" if key in form.settings else ""


def _check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise UserError(f"{path} is over the limit of {MAX_COLUMNS:,} columns for a table.")


def _decoded(path: Path, form: TableFormat) -> Iterator[str]:
    try:
        with path.open(encoding=form.encoding) as file:
            yield from file
    except (UnicodeError, LookupError) as error:
        raise UserError(
            f"{path} cannot be read as {form.encoding.removesuffix('-sig')} text ({error}). "
            f"Save it as UTF-8{or_set(form, 'encoding', 'cp1252 or utf-16, say')}."
        ) from error


def _objects(path: Path, form: TableFormat) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(_decoded(path, form), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise UserError(f"{path} row {number} is not JSON: {error}.") from error
        except RecursionError as error:
            raise UserError(f"{path} row {number} is nested too deeply to be read.") from error
        if not isinstance(record, dict):
            raise UserError(f"{path} row {number} is not a JSON object.")
        yield number, record


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return reprlib.repr(value)  # which stops at a few levels
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()
