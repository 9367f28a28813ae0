"""Resolves what the user asked for into plugins with typed options, or refuses it."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from fbpbench import api
from fbpbench.api import UserError
from fbpbench.api.datasets import PROTOCOLS
from fbpbench.config import options
from fbpbench.config.registry import InstalledPlugin, Registry, discover
from fbpbench.config.train_options import FinetuneOptions, LoopOptions, TrainOptions, preset_options
from fbpbench.errors import unknown
from fbpbench.storage.files import digest
from fbpbench.storage.provenance import class_digest

CONTRACTS: Mapping[str, tuple[type, ...]] = {
    "dataset": (api.Dataset,),
    "backbone": (api.Backbone,),
    "augmenter": (api.Augmenter,),
    "head": (api.FittedHead, api.TrainableHead),
}

P = TypeVar("P", bound=api.Plugin, covariant=True)
Settings = Mapping[str, Any] | Iterable[str]
PathArgument = str | PathLike[str]


@dataclass(frozen=True)
class Request:
    """The options of `fbpbench run`, under the same names."""

    dataset: str = "demo"
    data_dir: PathArgument | None = None
    backbone: str = "dit"
    augmenter: str = "none"
    head: str = "mlp"
    task: api.Task = "regression"
    protocol: str | None = None
    split_file: PathArgument | None = None
    tune: api.Tune = "frozen"
    seeds: int | None = None
    preset: api.Preset | None = None
    set: Settings = ()
    name: str | None = None
    device: str = "auto"
    out: PathArgument = "results"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Request":
        for key in given.keys() - cls.__dataclass_fields__.keys():
            raise unknown("option", key, cls.__dataclass_fields__)
        for key, value in given.items():
            optional = value is None and getattr(cls, key) is None
            if key not in ("seeds", "set") and not (optional or isinstance(value, str | PathLike)):
                raise UserError(f"{key} must be text, not {value!r}.")
        return cls(**given)

    @property
    def chosen_preset(self) -> api.Preset:
        return self.preset or ("demo" if self.dataset == "demo" else "small")

    @property
    def chosen_protocol(self) -> str:
        if self.split_file is not None and self.protocol:
            raise UserError("--split-file is a protocol of its own, so leave out --protocol.")
        return "split-file" if self.split_file is not None else self.protocol or "5fold"


@dataclass(frozen=True)
class ConfiguredPlugin(Generic[P]):
    offer: InstalledPlugin
    plugin: P
    departures: list[str]

    @property
    def name(self) -> str:
        return self.offer.entry.name

    @property
    def title(self) -> str:
        return f"The {self.offer.kind} {self.name!r}"

    @property
    def paths(self) -> dict[str, str]:
        return options.paths(self.plugin)

    @cached_property
    def record(self) -> dict[str, Any]:
        return {"name": self.name, **options.record(self.plugin)}

    @cached_property
    def source(self) -> str:
        return class_digest(type(self.plugin))


@dataclass(frozen=True)
class Backbones:
    """One backbone, or several that are joined. Then an option's name begins with its owner's."""

    members: Sequence[ConfiguredPlugin[api.Backbone]]

    @property
    def name(self) -> str:
        return "+".join(member.name for member in self.members)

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

    @property
    def source(self) -> str:
        return digest([member.source for member in self.members])

    def _key(self, member: ConfiguredPlugin[api.Backbone], option: str) -> str:
        return f"{member.name}.{option}" if len(self.members) > 1 else option


@dataclass(frozen=True)
class Config:
    request: Request
    dataset: ConfiguredPlugin[api.Dataset]
    backbone: Backbones
    augmenter: ConfiguredPlugin[api.Augmenter]
    head: ConfiguredPlugin[api.Head]
    train: TrainOptions
    train_departures: list[str]
    protocol: str
    preset: api.Preset

    @property
    def choices(self) -> dict[str, ConfiguredPlugin[api.Plugin] | Backbones]:
        return {kind: getattr(self, kind) for kind in CONTRACTS}

    @property
    def plugins(self) -> list[ConfiguredPlugin[api.Plugin]]:
        return [self.dataset, *self.backbone.members, self.augmenter, self.head]

    @property
    def paths(self) -> dict[str, str]:
        """The options that are files, by `kind.option`."""
        owned = self.choices.items()
        return {f"{kind}.{k}": path for kind, choice in owned for k, path in choice.paths.items()}

    @property
    def wanted(self) -> frozenset[api.Extra]:
        wanted = {extra for choice in self.plugins for extra in choice.plugin.wants()}
        if self.request.task == "classification" or self.protocol == "8:2":
            wanted.add("classes")
        return frozenset(wanted)

    @property
    def departures(self) -> list[str]:
        """The options that differ from the preset, as `kind.option`."""
        changed = {kind: choice.departures for kind, choice in self.choices.items()}
        changed["train"] = self.train_departures
        return [f"{kind}.{name}" for kind, names in changed.items() for name in names]

    def record(self) -> dict[str, Any]:
        return {
            **{kind: choice.record for kind, choice in self.choices.items()},
            "train": options.record(self.train),
            "task": self.request.task,
            "protocol": self.protocol,
            "tune": self.request.tune,
            "preset": self.preset,
        }


def resolve(request: Request) -> Config:
    preset, protocol = request.chosen_preset, request.chosen_protocol
    for what, value, valid in (
        ("task", request.task, get_args(api.Task)),
        ("tune", request.tune, get_args(api.Tune)),
        ("preset", preset, get_args(api.Preset)),
        ("protocol", request.protocol or "5fold", PROTOCOLS),
    ):
        if value not in valid:
            raise unknown(what, value, valid)
    if request.seeds is not None and not (type(request.seeds) is int and request.seeds > 0):
        raise UserError(f"--seeds is how many to run, from 1, not {request.seeds!r}.")

    names = [name.strip() for name in request.backbone.split("+")]
    if len(set(names)) < len(names):
        raise UserError(f"--backbone {request.backbone} names a backbone twice.")
    given, registry = by_kind(request.set, names), discover()
    dataset, augmenter, head = (
        choose(registry, kind, getattr(request, kind), preset, given[kind])
        for kind in ("dataset", "augmenter", "head")
    )
    members: list[ConfiguredPlugin[Any]] = []
    for name in names:
        offer, prefix = registry.find("backbone", name), name if len(names) > 1 else "backbone"
        own = given["backbone"] | given[name]
        members.append(
            ConfiguredPlugin(offer, *configure(plugin_class(offer), prefix, preset, own))
        )
    backbone = Backbones(members)
    train, changed = train_options_for(head, request.tune, preset, given["train"])
    return Config(request, dataset, backbone, augmenter, head, train, changed, protocol, preset)


def by_kind(settings: Settings, backbones: Sequence[str] = ()) -> dict[str, dict[str, Any]]:
    """Sorts `KIND.OPTION=VALUE` texts, or a mapping from `KIND.OPTION`, by kind or backbone."""
    if not isinstance(settings, Mapping):
        texts = [settings] if isinstance(settings, str) else list(settings)
        for text in (text for text in texts if "=" not in text):
            raise UserError(f"--set takes KIND.OPTION=VALUE, such as head.hidden=64, not {text!r}.")
        settings = {key.strip(): value for key, _, value in (t.partition("=") for t in texts)}
    given: dict[str, dict[str, Any]] = {kind: {} for kind in (*CONTRACTS, "train", *backbones)}
    for key, value in settings.items():
        kind, _, name = key.partition(".")
        if kind not in given or not name:
            raise unknown("kind in --set", kind, given, " Write KIND.OPTION=VALUE.")
        given[kind][name.replace("-", "_")] = value
    return given


def choose(
    registry: Registry, kind: str, name: str, preset: api.Preset, given: Mapping[str, Any]
) -> ConfiguredPlugin[Any]:
    offer = registry.find(kind, name)
    return ConfiguredPlugin(offer, *configure(plugin_class(offer), kind, preset, given))


def choose_one(
    kind: str, name: str, preset: api.Preset, settings: Settings
) -> ConfiguredPlugin[Any]:
    """For a command that uses a single plugin."""
    return choose(discover(), kind, name, preset, only(kind, settings))


def only(kind: str, settings: Settings) -> dict[str, Any]:
    given = by_kind(settings)
    for other in (other for other in given if given[other] and other != kind):
        raise UserError(f"This command takes {kind} options only, not {other} options.")
    return given[kind]


def configure(
    cls: type[P], kind: str, preset: api.Preset, given: Mapping[str, Any]
) -> tuple[P, list[str]]:
    """A plugin, and the options in which it departs from the preset."""
    values, parsed = cls.presets.get(preset, {}), options.parse(cls, kind, given)
    plugin = cls(**options.parse(cls, kind, {**values, **cls.implied(parsed)}) | parsed)
    return plugin, options.departures(plugin, values)


def plugin_class(offer: InstalledPlugin) -> type[api.Plugin]:
    cls, bases = offer.load(), CONTRACTS[offer.kind]
    who = f"The {offer.kind} {offer.entry.name!r} from {offer.package}"
    if not (isinstance(cls, type) and issubclass(cls, api.Plugin) and issubclass(cls, bases)):
        raise UserError(f"{who} must subclass api.{' or api.'.join(b.__name__ for b in bases)}.")
    if inspect.isabstract(cls):
        raise UserError(f"{who} lacks: {', '.join(sorted(vars(cls)['__abstractmethods__']))}.")
    if "name" in cls.__dataclass_fields__:
        raise UserError(f"{who} has an option called 'name', which results use for its own.")
    return cls


def path_of(given: PathArgument | None) -> Path | None:
    return None if given is None else options.located(Path(given))


def train_options_for(
    head: ConfiguredPlugin[api.Head], tune: api.Tune, preset: api.Preset, given: Mapping[str, Any]
) -> tuple[TrainOptions, list[str]]:
    cls: type[TrainOptions] = TrainOptions
    values: Mapping[str, Any] = {}
    if isinstance(head.plugin, api.TrainableHead):
        cls = FinetuneOptions if tune == "full" else LoopOptions
        values = {**preset_options(preset, tune), **head.plugin.recipe(preset, tune)}
    elif tune == "full":
        raise UserError(
            f"The head {head.name!r} fits itself to frozen features, so no gradient can reach "
            "the backbone. With --tune full, use a trainable head such as mlp or linear."
        )
    for name in given:
        if name in FinetuneOptions.__dataclass_fields__ and name not in cls.__dataclass_fields__:
            needs = "--tune full" if cls is LoopOptions else f"a trainable head, not {head.name!r}"
            raise UserError(f"train.{name} would have no effect: it needs {needs}.")
    recipe = cls(**options.parse(cls, "train", {**values, **given}))
    return recipe, options.departures(recipe, values)
