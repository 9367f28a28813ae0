"""Reads a sweep file into its cells. A cell is the options of one run."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

from fbpbench.api import UserError
from fbpbench.config.request import Request
from fbpbench.errors import unknown
from fbpbench.results.wording import option_text

Cell = dict[str, Any]
"""Flat: the keys of `set` stand beside the others, and are told apart by their dot."""

MAX_CELLS = 100_000
_MAX_DEPTH = 32
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{_MAX_DEPTH}}}")
_DEFAULTS = asdict(Request())


@dataclass(frozen=True)
class Grid:
    cells: list[Cell]
    out: str | None
    file: Path

    def describe(self, cell: Cell) -> str:
        """By the options that set it apart."""
        shown = [k for k in cell if any(other.get(k) != cell[k] for other in self.cells)]
        return (
            " ".join(f"{key}={option_text(cell[key])}" for key in shown or cell) or "the defaults"
        )


def options_of(cell: Cell) -> dict[str, Any]:
    settings = {key: value for key, value in cell.items() if "." in key}
    return {key: value for key, value in cell.items() if key not in settings} | {"set": settings}


def twin_of(cell: Cell, augmenters: Sequence[str], faces: str) -> Cell:
    """The cell without its name, its augmenter and the options of that."""
    kept = {k: v for k, v in cell.items() if k.partition(".")[0] not in ("name", *augmenters)}
    return kept | {"augmenter": "none", "faces": faces}


def read_grid(path: Path) -> Grid:
    try:
        top = _parsed(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read the sweep file {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise UserError(
            f"{path} nests its lists or tables over {_MAX_DEPTH} deep. Give each option a value "
            "or one list."
        ) from error
    except UnicodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and spaces must be "
            "ordinary ones."
        ) from error
    try:
        return Grid(*_cells_and_out(top), path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def _parsed(text: str) -> dict[str, Any]:
    # The memory that tomllib takes grows with the square of the number of a key's parts.
    if _DEEP_KEY.search(text) or _depth(top := tomllib.loads(text)) > _MAX_DEPTH:
        raise RecursionError
    return top


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _cells_and_out(top: dict[str, Any]) -> tuple[list[Cell], str | None]:
    if not top:
        raise UserError("it is empty.")
    rows, exclusions, out = _tables(top, "row"), _tables(top, "exclude"), top.pop("out", None)
    if not isinstance(out, str | None):
        raise UserError("out must be one folder, as text.")
    shared = _product([_axes(top)])
    # With no list at the top, it only holds what the rows share.
    cells = shared if len(shared) > 1 or not rows else []
    cells = cells + [cell for row in rows for cell in _product([[shared], _axes(row)])]
    for exclusion in exclusions:
        patterns = _product([_axes(exclusion)])
        if not any(_matches(cell, pattern) for cell in cells for pattern in patterns):
            raise UserError(f"the exclusion {exclusion} matches no cell.")
    patterns = [pattern for exclusion in exclusions for pattern in _product([_axes(exclusion)])]
    kept = (cell for cell in cells if not any(_matches(cell, pattern) for pattern in patterns))
    distinct = list({repr(sorted(cell.items())): cell for cell in kept}.values())
    if not distinct:
        raise UserError("every cell is excluded.")
    return distinct, out


def _tables(top: dict[str, Any], key: str) -> list[dict[str, Any]]:
    found = top.pop(key, [])
    tables = [found] if isinstance(found, dict) else found
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UserError(f"begin each {key} with [[{key}]].")
    return tables


def _product(groups: list[list[list[Cell]]]) -> list[Cell]:
    """An axis is a list of alternatives. A later axis overrides an earlier one."""
    cells: list[Cell] = [{}]
    for axis in (axis for axes in groups for axis in axes):
        if len(cells) * len(axis) > MAX_CELLS:
            raise UserError(f"it has over {MAX_CELLS:,} cells.")
        cells = [cell | choice for cell, choice in product(cells, axis)]
    return cells


def _axes(table: Mapping[str, Any]) -> list[list[Cell]]:
    axes = []
    for given, value in table.items():
        key = given.replace("-", "_")
        if key == "out":
            raise UserError("out belongs at the top: a sweep has one folder.")
        if key not in _DEFAULTS:
            raise unknown("key", given, [*_DEFAULTS, "row", "exclude"])
        if key == "set":
            axes += _setting_axes(value)
        elif isinstance(value, dict):
            raise UserError(f"{key} takes a value or a list. Put plugin options under [set].")
        else:
            axes.append(_axis(key, value))
    return axes


def _setting_axes(value: Any) -> list[list[Cell]]:
    if isinstance(value, dict):
        return [_axis(key, values) for key, values in _dotted(value)]
    items = value if isinstance(value, list) else [value]
    if all(isinstance(item, str) for item in items):  # as on the command line
        by_key = defaultdict(list)
        for key, equals, text in (item.partition("=") for item in items):
            if not equals:
                raise UserError(f"set takes KIND.OPTION=VALUE, not {key!r}.")
            by_key[key.strip()].append(text.strip())
        return _setting_axes(dict(by_key))
    if not all(isinstance(item, dict | list) for item in items):
        raise UserError("set takes a table, a list of texts, or a list of tables.")
    return [[cell for item in items for cell in _product([_setting_axes(item)])]]


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        elif "." in prefix + key:
            yield prefix + key, value
        else:
            raise UserError(f"{key} under [set] is not KIND.OPTION. Move it above [set].")


def _axis(key: str, value: Any) -> list[Cell]:
    if value == []:
        raise UserError(f"the list for {key} is empty.")
    return [{key: item} for item in (value if isinstance(value, list) else [value])]


def _matches(cell: Cell, pattern: Cell) -> bool:
    full = _DEFAULTS | {"protocol": None if "split_file" in cell else "5fold"} | cell
    return all(option_text(full.get(key)) == option_text(value) for key, value in pattern.items())
