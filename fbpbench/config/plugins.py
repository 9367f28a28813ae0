"""Finds the plugin that a name or a Python object stands for, and gives it its options."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbpbench import api
from fbpbench.api import UserError
from fbpbench.config import objects, options
from fbpbench.config.registry import PLUGIN_KINDS, Registry, discover
from fbpbench.config.request import PathArgument, Request, Settings, of_one_kind
from fbpbench.joins import joined_names

if TYPE_CHECKING:
    from fbpbench.storage.provenance.code import Code

CONTRACTS: Mapping[str, tuple[type, ...]] = {
    "dataset": (api.Dataset,),
    "backbone": (api.Backbone,),
    "augmenter": (api.Augmenter, api.BatchAugmenter),
    "head": (api.FittedHead, api.TrainableHead),
}


@dataclass(frozen=True)
class FoundPlugin:
    """A plugin that does not have the run's options yet."""

    kind: str
    name: str
    cls: type[api.Plugin]
    versions: Mapping[str, str]
    """The package that offers it, and its version. This is empty for a class of the user's own."""
    instance: api.Plugin | None = None
    """The object that the user gave, if any. A preset does not change its options."""
    label: str = ""
    """What a join calls it, as `large` in `large=clip+clip`."""

    @property
    def written(self) -> str:
        return f"{self.label}={self.name}" if self.label else self.name

    @property
    def called(self) -> str:
        return self.label or self.name


@dataclass(frozen=True)
class ConfiguredPlugin[P: api.Plugin]:
    found: FoundPlugin
    plugin: P
    record: Mapping[str, Any]
    """Its name and options, as result.json holds them."""
    departures: Sequence[str] = ()
    """The options whose values are not the preset's."""

    @property
    def name(self) -> str:
        return self.found.called

    @property
    def title(self) -> str:
        return f"The {self.found.kind} {self.name!r}"

    @property
    def paths(self) -> dict[str, str]:
        return options.paths(self.plugin)

    def code(self) -> "Code":
        """That of its class, and of any option that is a Python object."""
        from fbpbench.storage.provenance.code import Code  # imports torch

        given = [value for value in vars(self.plugin).values() if not options.is_plain(value)]
        return Code([type(self.plugin), *given], deep=True)


@dataclass(frozen=True)
class Joined[P: api.Plugin]:
    """One plugin, or several of a kind. In a join, each option's name begins with the name of its
    plugin, as in `clip.blocks`."""

    members: Sequence[ConfiguredPlugin[P]]

    @property
    def name(self) -> str:
        return "+".join(member.found.written for member in self.members)

    @property
    def record(self) -> dict[str, Any]:
        named = ((m, key, value) for m in self.members for key, value in m.record.items())
        return {"name": self.name} | {self._key(m, k): v for m, k, v in named if k != "name"}

    @property
    def paths(self) -> dict[str, str]:
        return {self._key(m, key): path for m in self.members for key, path in m.paths.items()}

    @property
    def departures(self) -> list[str]:
        return [self._key(member, key) for member in self.members for key in member.departures]

    @classmethod
    def prefix(cls, names: Sequence[str], name: str) -> str:
        """What a result puts before the options of one of the named members."""
        return f"{name}." if len(names) > 1 else ""

    def _key(self, member: ConfiguredPlugin[P], option: str) -> str:
        return self.prefix([each.name for each in self.members], member.name) + option


class Backbones(Joined[api.Backbone]):
    pass


class Augmenters(Joined[api.Plugin]):
    """A chain. Only the first may add samples, and its options keep their plain names."""

    @classmethod
    def prefix(cls, names: Sequence[str], name: str) -> str:
        return "" if name == names[0] else f"{name}."

    @property
    def of_batches(self) -> list[ConfiguredPlugin[api.BatchAugmenter]]:
        members: Sequence[ConfiguredPlugin[Any]] = self.members
        return [member for member in members if isinstance(member.plugin, api.BatchAugmenter)]


def find_plugin(kind: str, given: object, registry: Registry) -> FoundPlugin:
    """`given` is an installed plugin's name, a plugin object or a plugin class."""
    if isinstance(given, str):
        offer = registry.find(kind, given)
        cls = _checked(kind, offer.load(), f"The {kind} {given!r} from {offer.package}")
        return FoundPlugin(kind, given, cls, {offer.package: offer.version})
    name = None
    if kind == "backbone" and (wrapped := objects.as_backbone(given)):
        given, name = wrapped, type(wrapped.module).__name__
    own = given if isinstance(given, type) else type(given)
    if not issubclass(own, api.Plugin):
        raise UserError(
            f"{kind} must be text that names a plugin, or a plugin object. It is of the type "
            f"{own.__name__}. A {kind} of your own subclasses {_bases(kind)}."
        )
    cls = _checked(kind, own, f"The {kind} {own.__name__}")
    instance = given if isinstance(given, api.Plugin) else None
    for offer in registry.offers:
        if (offer.kind, offer.entry.target) == (kind, f"{cls.__module__}:{cls.__qualname__}"):
            return FoundPlugin(
                kind, offer.entry.name, cls, {offer.package: offer.version}, instance
            )
    return FoundPlugin(kind, name or cls.__name__, cls, {}, instance)


def find_joined(kind: str, given: object, registry: Registry) -> list[FoundPlugin]:
    """`given` is one plugin, a list of them, a dictionary of them by label, or names joined as in
    `large=clip+dinov2`."""
    labelled: list[tuple[str, object]] = []
    for member in given if isinstance(given, list | tuple) and given else [given]:
        if isinstance(member, dict) and member:
            labelled += member.items()
        else:
            labelled += joined_names(member) if isinstance(member, str) else [("", member)]
    found = [replace(find_plugin(kind, part, registry), label=label) for label, part in labelled]
    written = f"--{kind} {'+'.join(member.written for member in found)}"
    for label in (member.label for member in found if member.label):
        if kind != "backbone" or len(found) == 1:
            raise UserError(f"{written} has a label, which only joined backbones can have.")
        if not str(label).isidentifier() or label in (*PLUGIN_KINDS, "train"):
            raise UserError(f"{label!r} cannot be a label. Use a word such as 'large'.")
    if len({member.called for member in found}) < len(found):
        if kind == "augmenter":
            raise UserError(f"{written} names an augmenter twice.")
        raise UserError(
            f"{written} names a backbone twice. Give each a label of its own for --set to use, "
            f"as in first={found[0].name}+second={found[0].name}."
        )
    return found


def configure(
    found: FoundPlugin,
    preset: api.Preset,
    given: Mapping[str, Any],
    prefix: str | None = None,
    recipe: Mapping[str, Any] | None = None,
) -> ConfiguredPlugin[Any]:
    """`prefix` begins an option's name in messages. By default it is the plugin's kind. `recipe`
    has a method's options, which stand between the preset's and the given ones."""
    prefix = prefix or found.kind
    if found.instance is None:
        plugin = with_options(found.cls, prefix, preset, given, recipe)
    else:
        plugin = _copy_with_options(found.instance, prefix, given)
    usual = {**found.cls.presets.get(preset, {}), **from_recipe(found.cls, prefix, recipe)}
    departures = options.departures(plugin, usual)
    record = {"name": found.name, **options.record(plugin, departures)}
    own = vars(found.instance) if found.instance else {}
    # A class with an __init__ of its own keeps its settings outside the dataclass's fields.
    attributes = {
        k: options.plain(v) for k, v in own.items() if k not in plugin.__dataclass_fields__
    }
    shown = [name for name in attributes if name not in record]
    return ConfiguredPlugin(found, plugin, attributes | record, [*departures, *shown])


def choose_one(
    kind: str, plugin: object, preset: api.Preset, settings: Settings
) -> ConfiguredPlugin[Any]:
    """For a command that uses a single plugin."""
    return configure(find_plugin(kind, plugin, discover()), preset, of_one_kind(kind, settings))


def choose_dataset(
    dataset: object, data_dir: PathArgument | None, settings: Settings
) -> tuple[ConfiguredPlugin[api.Dataset], Path | None]:
    """A dataset as `fbpbench.run` takes it, with its folder, for a command that needs no more."""
    given, folder = objects.dataset_and_folder(dataset, data_dir)
    found = find_plugin("dataset", given, discover())
    preset = Request().chosen_preset(found.name)
    return configure(found, preset, of_one_kind("dataset", settings)), folder


def with_options[P: api.Plugin](
    cls: type[P],
    prefix: str,
    preset: api.Preset,
    given: Mapping[str, Any],
    recipe: Mapping[str, Any] | None = None,
) -> P:
    """The user's options win over those that they imply, those over a method's, and those over the
    preset's."""
    parsed, own = (options.parse(cls, prefix, values or {}) for values in (given, recipe))
    implied, before = cls.implied(own | parsed), cls.implied(own) if own else {}
    by_user = {k: value for k, value in implied.items() if k not in before or before[k] != value}
    defaults = {**cls.presets.get(preset, {}), **implied, **own, **by_user}
    return cls(**options.parse(cls, prefix, defaults) | parsed)


def from_recipe(
    cls: type[api.Plugin], prefix: str, recipe: Mapping[str, Any] | None
) -> dict[str, Any]:
    """A method's options for a plugin, with those that they imply."""
    own = options.parse(cls, prefix, recipe or {})
    return options.parse(cls, prefix, cls.implied(own)) | own if own else {}


def _copy_with_options(instance: api.Plugin, prefix: str, given: Mapping[str, Any]) -> api.Plugin:
    """The object's own values are checked as if the user had typed them."""
    own = {field.name: getattr(instance, field.name) for field in fields(instance)}
    typed = {name: value for name, value in own.items() if options.is_plain(value)}
    plugin = copy(instance)
    for name, value in options.parse(type(instance), prefix, {**typed, **given}).items():
        object.__setattr__(plugin, name, value)
    if given and hasattr(plugin, "__post_init__"):
        plugin.__post_init__()
    return plugin


def _bases(kind: str) -> str:
    return " or ".join(f"api.{base.__name__}" for base in CONTRACTS[kind])


def _checked(kind: str, cls: object, who: str) -> type[api.Plugin]:
    bases = CONTRACTS[kind]
    if not (isinstance(cls, type) and issubclass(cls, api.Plugin) and issubclass(cls, bases)):
        raise UserError(f"{who} must subclass {_bases(kind)}.")
    if inspect.isabstract(cls):
        raise UserError(f"{who} lacks: {', '.join(sorted(vars(cls)['__abstractmethods__']))}.")
    base = api.TrainableHead
    if issubclass(cls, base) and (cls.loss, cls.terms) == (base.loss, base.terms):
        raise UserError(f"{who} lacks: loss or terms.")
    if "name" in cls.__dataclass_fields__:
        raise UserError(f"{who} has an option called 'name', which results use for its own.")
    return cls
