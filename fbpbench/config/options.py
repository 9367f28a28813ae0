"""Turns text and Python values into a plugin's typed options, and options into JSON."""

import os
from collections.abc import Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.storage.files import content_digest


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
    """A relative path that does not exist here is looked for under FBPBENCH_DATA."""
    path, home = path.expanduser(), os.environ.get("FBPBENCH_DATA")
    if home and not path.exists() and (Path(home).expanduser() / path).exists():
        path = Path(home).expanduser() / path
    return Path(os.path.normpath(path.absolute()))


def record(options: object) -> dict[str, Any]:
    """The options as JSON. A path is recorded by its last name and its content."""
    return {
        field.name: _plain(getattr(options, field.name))
        for field in _fields(options)
        if not (field.metadata.get("added") and getattr(options, field.name) == field.default)
    }


def paths(options: object) -> dict[str, str]:
    values = {field.name: getattr(options, field.name) for field in _fields(options)}
    return {name: str(value) for name, value in values.items() if isinstance(value, Path)}


def departures(options: object, preset: Mapping[str, Any]) -> list[str]:
    """The options whose value is not the preset's."""
    return [
        field.name
        for field in _fields(options)
        if getattr(options, field.name) != preset.get(field.name, field.default)
    ]


def _fields(options: Any) -> tuple[Field[Any], ...]:
    return fields(options)


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return {"file": value.name, "sha256": content_digest(value)}
    return [_plain(item) for item in value] if isinstance(value, tuple | list) else value


def _parse(key: str, value: Any, hint: Any, field: Field[Any]) -> Any:
    parsed = _convert(key, value, hint)
    least, most = field.metadata.get("least"), field.metadata.get("most")
    for item in parsed if isinstance(parsed, tuple) else (parsed,):
        if isinstance(item, int | float) and least is not None and item < least:
            raise UserError(f"{key} must be at least {least}, not {item}.")
        if isinstance(item, int | float) and most is not None and item > most:
            raise UserError(f"{key} must be at most {most}, not {item}.")
    if isinstance(parsed, Path) and not isinstance(value, Remembered):
        parsed = located(parsed)
        if not parsed.exists():
            raise UserError(f"{key}: {parsed} does not exist.")
    return parsed


def _convert(key: str, value: Any, hint: Any) -> Any:
    adapter: TypeAdapter[Any] = TypeAdapter(hint, config=ConfigDict(allow_inf_nan=False))
    readings = [value, [value]] if isinstance(value, int | float) else [value]
    if isinstance(value, str):
        if value.lower() in ("none", "null") and type(None) in get_args(hint):
            return None
        readings.append([item.strip(" '\"") for item in value.strip("[]()").split(",")])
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
