"""Turns text and Python values into a plugin's typed options, and options into JSON."""

import os
from collections.abc import Collection, Mapping
from dataclasses import Field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic import Field as Bounds

from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.storage.files import content_digest

_CONFIG = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)


class Remembered(str):
    """A path that a finished run was given. The file need not be there any more."""


def parse(cls: type, kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options of a dataclass, as the types that it declares."""
    declared = {f"{kind}.{field.name}": field for field in _fields(cls)}
    hints = get_type_hints(cls)
    values = {}
    for name, value in given.items():
        key = f"{kind}.{name}"
        if key not in declared:
            raise unknown(f"{kind} option", key, declared)
        values[name] = _parse(key, value, hints[name], declared[key])
    return values


def located(path: Path) -> Path:
    """A relative path that does not exist here is looked for in FBPBENCH_DATA, then its folders."""
    path, home = path.expanduser(), os.environ.get("FBPBENCH_DATA")
    if home and not path.exists() and not path.is_absolute():
        root = Path(home).expanduser()
        inside = [found for folder in root.glob("*/") if (found := folder / path).exists()]
        if (root / path).exists() or len(inside) == 1:
            path = root / path if (root / path).exists() else inside[0]
    return Path(os.path.normpath(path.absolute()))


def record(options: object, departures: Collection[str] = ()) -> dict[str, Any]:
    """The options as JSON. A path is recorded by its last name and its content. An added option is
    left out at its default, unless that is one of the `departures`."""
    return {
        field.name: plain(getattr(options, field.name))
        for field in _fields(options)
        if field.name in departures
        or not (field.metadata.get("added") and getattr(options, field.name) == field.default)
    }


def paths(options: object) -> dict[str, str]:
    values = {field.name: getattr(options, field.name) for field in _fields(options)}
    return {name: str(value) for name, value in values.items() if isinstance(value, Path)}


def departures(options: object, preset: Mapping[str, Any]) -> list[str]:
    """The options whose value is not the preset's."""
    changed = []
    for field in _fields(options):
        value, usual = getattr(options, field.name), preset.get(field.name, field.default)
        if value is not usual and not (is_plain(value) and is_plain(usual) and value == usual):
            changed.append(field.name)
    return changed


def is_plain(value: object) -> bool:
    """Whether a user could have typed the value after `--set`."""
    if isinstance(value, tuple | list):
        return all(map(is_plain, value))
    return value is None or isinstance(value, Real | str | Path)


def plain(value: Any) -> Any:
    """An option's value as JSON. Another Python object is recorded by its name and a hash."""
    if isinstance(value, Path):
        return {"file": value.name, "sha256": content_digest(value)}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Real):  # NumPy's numbers too
        return int(value) if isinstance(value, Integral) else float(value)
    from fbpbench.storage.provenance.code import object_digest  # imports torch

    return {
        "object": getattr(value, "__name__", type(value).__name__),
        "sha256": object_digest(value),
    }


def _fields(options: Any) -> tuple[Field[Any], ...]:
    return fields(options)


def _parse(key: str, value: Any, hint: Any, field: Field[Any]) -> Any:
    parsed = _convert(key, value, hint)
    bounds = Bounds(ge=field.metadata.get("least"), le=field.metadata.get("most"))
    numbers = [
        n for n in (parsed if isinstance(parsed, tuple) else [parsed]) if isinstance(n, Real)
    ]
    try:
        TypeAdapter(list[Annotated[float, bounds]]).validate_python(numbers)
    except ValidationError as error:
        fault = error.errors()[0]
        side = "least" if fault["type"] == "greater_than_equal" else "most"
        limit = field.metadata.get(side)
        raise UserError(f"{key} must be at {side} {limit}, not {fault['input']}.") from error
    if isinstance(parsed, Path) and not isinstance(value, Remembered):
        parsed = located(parsed)
        if not parsed.exists():
            raise UserError(f"{key}: {parsed} does not exist.")
    return parsed


def _convert(key: str, value: Any, hint: Any) -> Any:
    adapter: TypeAdapter[Any] = TypeAdapter(hint, config=_CONFIG)
    readings = [value, [value]] if isinstance(value, int | float) else [value]
    if isinstance(value, str):
        if value.lower() in ("none", "null") and type(None) in get_args(hint):
            return None
        readings.append([item.strip(" '\"") for item in value.strip("[]()").split(",") if item])
    errors = []
    for reading in readings:
        try:
            return adapter.validate_python(reading)
        except ValidationError as error:
            errors.append(error)
    if get_origin(hint) is Literal:
        raise unknown(f"value for {key},", value, map(str, get_args(hint)))
    reasons = dict.fromkeys(detail["msg"] for detail in errors[0].errors())
    raise UserError(f"{key} cannot be {value!r}. {'; or '.join(reasons)}.")
