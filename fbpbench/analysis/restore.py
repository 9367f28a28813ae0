"""Rebuilds a finished run's plugins from its recorded options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fbpbench.api import UserError
from fbpbench.config import options
from fbpbench.config.plugins import (
    Augmenters,
    Backbones,
    ConfiguredPlugin,
    FoundPlugin,
    configure,
    find_joined,
    find_plugin,
)
from fbpbench.config.registry import discover
from fbpbench.config.train_options import FinetuneOptions, TrainOptions
from fbpbench.results.result import Result
from fbpbench.training.finetune import pipeline_for
from fbpbench.training.pipeline import Pipeline
from fbpbench.training.services.context import RunContext

Paths = Mapping[str, str]
"""The options that are files, by `kind.option`, as far as they are known."""


def restored_plugin(result: Result, kind: str, paths: Paths) -> ConfiguredPlugin[Any]:
    (found,) = _found(result, kind)
    return _with_recorded_options(found, result, paths, "")


def restored_backbones(result: Result, paths: Paths) -> Backbones:
    return Backbones(_members(result, "backbone", Backbones.prefix, paths))


def restored_augmenters(result: Result, paths: Paths) -> Augmenters:
    return Augmenters(_members(result, "augmenter", Augmenters.prefix, paths))


def restored_pipeline(result: Result, paths: Paths, context: RunContext) -> Pipeline:
    backbones, head = restored_backbones(result, paths), restored_plugin(result, "head", paths)
    for each in (*backbones.members, head):
        each.code().require_current()
    train = TrainOptions()  # a fitted head on frozen features needs none of them to predict
    if result.config["tune"] == "full":
        train = FinetuneOptions(**options.parse(FinetuneOptions, "train", result.config["train"]))
    return pipeline_for(backbones, head, train, result.config["task"], context)


def _members(
    result: Result, kind: str, prefix: Callable[[Sequence[str], str], str], paths: Paths
) -> list[ConfiguredPlugin[Any]]:
    members = _found(result, kind)
    names = [member.called for member in members]
    return [_with_recorded_options(m, result, paths, prefix(names, m.called)) for m in members]


def _found(result: Result, kind: str) -> list[FoundPlugin]:
    name, registry = result.options(kind)["name"], discover()
    given = result.plugins.get(kind, name)
    try:
        if kind in ("backbone", "augmenter"):
            found = find_joined(kind, given, registry)
        else:
            found = [find_plugin(kind, given, registry)]
    except UserError as error:
        if kind in result.plugins:
            raise
        raise UserError(
            f"{error}\nIf the run was given a Python object as its {kind}, give that object "
            f"again, in Python: fbpbench.load(RUN, {kind}=...)."
        ) from error
    if (names := "+".join(member.written for member in found)) != name:
        raise UserError(f"This run's {kind} is {name}, not {names}.")
    return found


def _with_recorded_options(
    found: FoundPlugin, result: Result, paths: Paths, prefix: str
) -> ConfiguredPlugin[Any]:
    record, given = {"name": found.name}, {}
    for key, value in result.options(found.kind).items():
        name = key.removeprefix(prefix)
        if key.startswith(prefix) and "." not in name and key != "name":
            record[name] = given[name] = value
            if isinstance(value, dict) and value.keys() == {"file", "sha256"}:
                given[name] = options.Remembered(paths.get(f"{found.kind}.{key}", value["file"]))
    if found.instance is None:
        plugin = found.cls(**options.parse(found.cls, found.kind, given))
        return ConfiguredPlugin(found, plugin, record)
    # What is not plain, such as a torch module, can only come from the object itself.
    fields = found.cls.__dataclass_fields__
    typed = {name: v for name, v in given.items() if name in fields and options.is_plain(v)}
    return replace(configure(found, result.config["preset"], typed), record=record)
