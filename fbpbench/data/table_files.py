"""Each kind of table file as numbered lines of text cells. Empty lines are left out."""

import csv
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from fbpbench.api import TableFormat, UserError

Line = tuple[int, list[str]]  # the row number that an editor shows, and the cells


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
    keys = list({key: None for _, record in _objects(path, form) for key in record})
    yield 0, keys
    for number, record in _objects(path, form):
        yield number, [_cell(record.get(key)) for key in keys]


def parquet_lines(path: Path, form: TableFormat) -> Iterator[Line]:
    """The first line, number 0, has the names of the columns that hold text or numbers."""
    import pyarrow.parquet  # slow to import

    def is_simple(kind: Any) -> bool:
        types = pyarrow.types
        return not (types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind))

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = [field.name for field in file.schema_arrow if is_simple(field.type)]
            yield 0, names
            # Arrow writes the float32 1.7 as "1.7", where Python would give 1.7000000476837158.
            rows = (
                row
                for batch in file.iter_batches(columns=names)
                for row in zip(*(c.cast("string").to_pylist() for c in batch.columns), strict=True)
            )
            for number, row in enumerate(rows, 1):
                if any(cells := [_cell(value) for value in row]):
                    yield number, cells
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a readable parquet file: {error}") from error


def or_set(form: TableFormat, key: str, value: str) -> str:
    """The end of a sentence that names the option for `key`, if the dataset has one."""
    return f", or set {form.settings[key]} to {value}" if key in form.settings else ""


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
        if not isinstance(record, dict):
            raise UserError(f"{path} row {number} is not a JSON object.")
        yield number, record


def _cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()
