"""Rebuilds a finished run's plugins from its recorded options."""

from collections.abc import Mapping
from typing import Any

from fbpbench.api import Backbone
from fbpbench.config import options
from fbpbench.config.registry import discover
from fbpbench.config.resolve import Backbones, ConfiguredPlugin, plugin_class
from fbpbench.results.read import Result


def plugin(result: Result, kind: str, paths: Mapping[str, str]) -> ConfiguredPlugin[Any]:
    """`paths` are the options that are files, by `kind.option`, as far as they are known."""
    return _restored(kind, result.config[kind]["name"], result.config[kind], paths, "")


def backbones(result: Result, paths: Mapping[str, str]) -> Backbones:
    record = result.config["backbone"]
    names = record["name"].split("+")
    members: list[ConfiguredPlugin[Backbone]] = [
        _restored("backbone", name, record, paths, f"{name}." * (len(names) > 1)) for name in names
    ]
    return Backbones(members)


def _restored(
    kind: str, name: str, record: Mapping[str, Any], paths: Mapping[str, str], prefix: str
) -> ConfiguredPlugin[Any]:
    offer, given = discover().find(kind, name), {}
    for key, value in record.items():
        if key != "name" and key.startswith(prefix):
            if isinstance(value, dict) and value.keys() == {"file", "sha256"}:
                value = options.Remembered(paths.get(f"{kind}.{key}", value["file"]))
            given[key.removeprefix(prefix)] = value
    cls = plugin_class(offer)
    return ConfiguredPlugin(offer, cls(**options.parse(cls, kind, given)), [])
