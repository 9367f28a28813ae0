"""Turns a request into the configuration of a run, or refuses it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbpbench import api
from fbpbench.api import UserError
from fbpbench.config import objects, options
from fbpbench.config.framing import choose_faces
from fbpbench.config.plugins import (
    Backbones,
    ConfiguredPlugin,
    configure,
    find_backbones,
    find_plugin,
)
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.config.request import Request, by_kind
from fbpbench.config.train_options import (
    FinetuneOptions,
    LoopOptions,
    TrainOptions,
    train_defaults,
)


@dataclass(frozen=True)
class Config:
    request: Request
    dataset: ConfiguredPlugin[api.Dataset]
    data_dir: Path | None
    backbone: Backbones
    augmenter: ConfiguredPlugin[api.Augmenter]
    head: ConfiguredPlugin[api.Head]
    train: TrainOptions
    train_departures: list[str]
    preset: api.Preset
    faces: api.Faces

    @property
    def by_kind(self) -> dict[str, ConfiguredPlugin[api.Plugin] | Backbones]:
        return {kind: getattr(self, kind) for kind in PLUGIN_KINDS}

    @property
    def plugins(self) -> list[ConfiguredPlugin[api.Plugin]]:
        return [self.dataset, *self.backbone.members, self.augmenter, self.head]

    @property
    def paths(self) -> dict[str, str]:
        """The options that are files, by `kind.option`."""
        owners = self.by_kind.items()
        return {f"{kind}.{key}": path for kind, one in owners for key, path in one.paths.items()}

    @property
    def wanted(self) -> frozenset[api.Extra]:
        """The labels that the dataset should read beside those of the task."""
        wanted = {extra for configured in self.plugins for extra in configured.plugin.wants()}
        return self.request.wanted | wanted

    @property
    def departures(self) -> list[str]:
        """The options that differ from the preset, as `kind.option`."""
        changed = {kind: configured.departures for kind, configured in self.by_kind.items()}
        changed["train"] = self.train_departures
        return [f"{kind}.{name}" for kind, names in changed.items() for name in names]


def resolve(request: Request) -> Config:
    registry = discover()
    source, data_dir = objects.dataset_and_folder(request.dataset, request.data_dir)
    dataset = find_plugin("dataset", source, registry)
    backbones = find_backbones(request.backbone, registry)
    augmenter = find_plugin("augmenter", request.augmenter, registry)
    preset = request.chosen_preset(dataset.name)
    given = by_kind(request.set, [backbone.name for backbone in backbones])
    head = configure(find_plugin("head", request.head, registry), preset, given["head"])
    joined = len(backbones) > 1
    members = [
        configure(b, preset, given["backbone"] | given[b.name], b.name if joined else None)
        for b in backbones
    ]
    data = configure(dataset, preset, objects.implied_options(request.dataset) | given["dataset"])
    adding = configure(augmenter, preset, given["augmenter"])
    return Config(
        request,
        data,
        data_dir,
        Backbones(members),
        adding,
        head,
        *train_options_for(head, request.tune, preset, given["train"]),
        preset,
        choose_faces(request, data.plugin, [member.plugin for member in members], adding.plugin),
    )


def train_options_for(
    head: ConfiguredPlugin[api.Head], tune: api.Tune, preset: api.Preset, given: Mapping[str, Any]
) -> tuple[TrainOptions, list[str]]:
    """The `train` options that apply to this head, and those that depart from the preset."""
    cls: type[TrainOptions] = TrainOptions
    defaults: Mapping[str, Any] = {}
    if isinstance(head.plugin, api.TrainableHead):
        cls = FinetuneOptions if tune == "full" else LoopOptions
        defaults = {**train_defaults(preset, tune), **head.plugin.recipe(preset, tune)}
    elif tune == "full":
        raise UserError(
            f"The head {head.name!r} fits itself to frozen features, so no gradient can reach "
            "the backbone. With --tune full, use a trainable head such as mlp or linear."
        )
    for name in given:
        if name in FinetuneOptions.__dataclass_fields__ and name not in cls.__dataclass_fields__:
            needs = "--tune full" if cls is LoopOptions else f"a trainable head, not {head.name!r}"
            raise UserError(f"train.{name} would have no effect: it needs {needs}.")
    chosen = cls(**options.parse(cls, "train", {**defaults, **given}))
    return chosen, options.departures(chosen, defaults)
