"""Turns a request into the configuration of a run, or refuses it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fbpbench import api, progress
from fbpbench.api import Augmenter, Backbone, Dataset, Faces, Recipe, UserError, saved_faces
from fbpbench.config import objects, options
from fbpbench.config.methods import ChosenMethod, choose_method
from fbpbench.config.plugins import (
    Augmenters,
    Backbones,
    ConfiguredPlugin,
    FoundPlugin,
    Joined,
    configure,
    find_joined,
    find_plugin,
)
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.config.request import Request, by_kind, path_of
from fbpbench.config.train_options import (
    FinetuneOptions,
    LoopOptions,
    TrainOptions,
    train_defaults,
)
from fbpbench.results.schema import ConfigRecord


@dataclass(frozen=True)
class Config:
    request: Request
    dataset: ConfiguredPlugin[api.Dataset]
    data_dir: Path | None
    backbone: Backbones
    augmenters: Augmenters
    augmenter: ConfiguredPlugin[api.Augmenter]
    """The one of them that adds samples, or else `none`."""
    head: ConfiguredPlugin[api.Head]
    train: TrainOptions
    train_departures: list[str]
    preset: api.Preset
    faces: api.Faces
    method: ChosenMethod | None
    given: Mapping[str, Any]
    """The request as it was made, before a method filled it in."""

    @property
    def by_kind(self) -> dict[str, ConfiguredPlugin[api.Plugin] | Joined[Any]]:
        owners = self.dataset, self.backbone, self.augmenters, self.head
        return dict(zip(PLUGIN_KINDS, owners, strict=True))

    @property
    def plugins(self) -> list[ConfiguredPlugin[api.Plugin]]:
        return [self.dataset, *self.backbone.members, *self.augmenters.members, self.head]

    @property
    def paths(self) -> dict[str, str]:
        """The options that are files, by `kind.option`."""
        owners = self.by_kind.items()
        return {f"{kind}.{key}": path for kind, one in owners for key, path in one.paths.items()}

    @property
    def wanted(self) -> frozenset[api.Extra]:
        """The labels that the dataset should read beside those of the task."""
        wanted = {extra for configured in self.plugins for extra in configured.plugin.wants()}
        if any(member.plugin.inputs().landmarks for member in self.backbone.members):
            wanted.add("landmarks")
        return self.request.wanted | wanted

    @property
    def departures(self) -> list[str]:
        """The options that differ from the preset or the method, as `kind.option`."""
        changed = {kind: configured.departures for kind, configured in self.by_kind.items()}
        changed["train"] = self.train_departures
        found = [f"{kind}.{name}" for kind, names in changed.items() for name in names]
        if not self.method:
            return found
        names = {kind: configured.name for kind, configured in self.by_kind.items()}
        faces = self.faces if self.dataset.plugin.has_faces else None
        return [*self.method.replaced(names, self.request.tune, faces), *found]

    def record(self, seeds: int) -> ConfigRecord:
        request = self.request
        found = ConfigRecord(
            dataset=dict(self.dataset.record),
            backbone=self.backbone.record,
            augmenter=self.augmenters.record,
            head=dict(self.head.record),
            train=options.record(self.train, self.train_departures),
            task=request.task,
            protocol=request.chosen_protocol,
            tune=request.tune,
            preset=self.preset,
            seeds=seeds,
        )
        if self.method:
            found["method"] = self.method.name
        if self.faces != "whole":
            found["faces"] = self.faces
        if split_file := path_of(request.split_file):
            found["split_file"] = split_file.name
        if request.train_fraction < 1:
            found["train_fraction"] = float(request.train_fraction)
        return found

    @property
    def from_objects(self) -> bool:
        """Whether the run was given anything that the command line cannot say."""
        given = (getattr(self.request, kind) for kind in PLUGIN_KINDS)
        return not all(isinstance(plugin, str) for plugin in given)

    def twin(self) -> "Config":
        """The same run without its augmenters."""
        none = configure(find_plugin("augmenter", "none", discover()), self.preset, {})
        request = replace(self.request, augmenter="none", name=None)
        return replace(self, request=request, augmenters=Augmenters([none]), augmenter=none)


def resolve(request: Request) -> Config:
    registry, asked = discover(), vars(request)
    source, data_dir = objects.dataset_and_folder(request.dataset, request.data_dir)
    dataset = find_plugin("dataset", source, registry)
    preset = request.chosen_preset(dataset.name)
    method = choose_method(request.method, preset, registry)
    request = method.fill(request) if method else request
    backbones = find_joined("backbone", request.backbone, registry)
    augmenters = find_joined("augmenter", request.augmenter, registry)
    _require_chain(augmenters, request.tune)
    given = by_kind(request.set, [plugin.called for plugin in (*backbones, *augmenters)])

    def configured(
        found: FoundPlugin, own: Mapping[str, Any], named: bool = False
    ) -> ConfiguredPlugin[Any]:
        recipe = method.options(found) if method else None
        return configure(found, preset, own, found.called if named else None, recipe)

    head = configured(find_plugin("head", request.head, registry), given["head"])
    members = [
        configured(b, given["backbone"] | given[b.called], len(backbones) > 1) for b in backbones
    ]
    data = configured(dataset, objects.implied_options(request.dataset) | given["dataset"])
    given |= {backbone.called: {} for backbone in backbones}  # an augmenter may share a name
    first, *others = augmenters
    chain = [configured(first, given["augmenter"] | given[first.name])]
    chain += [configured(other, given[other.name], True) for other in others]
    adding = chain[0]
    if not isinstance(adding.plugin, api.Augmenter):
        adding = configured(find_plugin("augmenter", "none", registry), {})
    recipe, plugins = method.recipe if method else None, [member.plugin for member in members]
    train = method.train_options(request.tune) if method else None
    return Config(
        request,
        data,
        data_dir,
        Backbones(members),
        Augmenters(chain),
        adding,
        head,
        *train_options_for(head, request.tune, preset, given["train"], train),
        preset,
        choose_faces(request, recipe, data.plugin, plugins, adding.plugin),
        method,
        asked,
    )


def train_options_for(
    head: ConfiguredPlugin[api.Head],
    tune: api.Tune,
    preset: api.Preset,
    given: Mapping[str, Any],
    recipe: Mapping[str, Any] | None = None,
) -> tuple[TrainOptions, list[str]]:
    """The `train` options that apply to this head, and those that depart from the preset and from
    a method's `recipe`."""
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
    idle = FinetuneOptions.__dataclass_fields__.keys() - cls.__dataclass_fields__.keys()
    for name in (name for name in given if name in idle):
        needs = "--tune full" if cls is LoopOptions else f"a trainable head, not {head.name!r}"
        raise UserError(f"train.{name} would have no effect: it needs {needs}.")
    own = {name: value for name, value in (recipe or {}).items() if name not in idle}
    defaults = options.parse(cls, "train", {**defaults, **own})
    chosen = cls(**defaults | options.parse(cls, "train", given))
    departures = options.departures(chosen, defaults)
    if "milestones" in departures and getattr(chosen, "schedule", None) != "step":
        raise UserError("train.milestones would have no effect: it needs train.schedule=step.")
    return chosen, departures


def _require_chain(augmenters: Sequence[FoundPlugin], tune: api.Tune) -> None:
    for late in (found for found in augmenters[1:] if issubclass(found.cls, api.Augmenter)):
        raise UserError(
            f"The augmenter {late.name!r} does not change batches, so it must come first. A chain "
            "can have one augmenter that adds samples."
        )
    for found in augmenters:
        if issubclass(found.cls, api.BatchAugmenter) and tune != "full":
            raise UserError(
                f"The augmenter {found.name!r} changes the images of each training batch, and a "
                "frozen backbone reads each image only once. Add --tune full. To keep the "
                "backbone as it is, also add --set train.unfreeze=0."
            )


def choose_faces(
    request: Request,
    recipe: Recipe | None,
    dataset: Dataset,
    backbones: Sequence[Backbone],
    augmenter: Augmenter,
) -> Faces:
    """The user's choice comes first, then a checkpoint's, a recipe's, and the backbones' own."""
    if not dataset.has_faces:
        if request.faces not in (None, "whole"):
            progress.note("This dataset has no real faces to align, so its images stay whole.")
        return "whole"
    generator = augmenter.saved_weights()
    checkpoints = [path for backbone in backbones if (path := backbone.saved_weights())]
    recorded = {path: saved_faces(path) for path in (generator, *checkpoints) if path}
    usual = recipe.faces if recipe else _usual(backbones)
    faces = request.faces or next(iter(recorded.values()), usual)
    only = next((b.framing for b in backbones if b.framing not in ("both", faces)), None)
    if only and faces != "both":
        raise UserError(f"A backbone has framing={only}, which needs --faces both or {only}.")
    if faces == "both" and request.tune == "full":
        raise UserError(
            "--faces both joins a frozen backbone's features of the two views. With --tune full, "
            "give --faces whole or --faces aligned."
        )
    if generator and (recorded[generator] == "aligned") != (faces == "aligned"):
        raise UserError(
            f"{generator} was trained with --faces {recorded[generator]}, so its images would "
            f"not look like this run's. Leave out --faces, or train it for --faces {faces}."
        )
    for path in (path for path in checkpoints if recorded[path] != faces):
        progress.note(f"{path} was trained with --faces {recorded[path]}, not {faces}.")
    return faces


def _usual(backbones: Sequence[Backbone]) -> Faces:
    """Joined backbones that disagree get whole images, unless one has a `framing`."""
    if (own := {backbone.framing for backbone in backbones}) != {"both"}:
        return own.pop() if len(own) == 1 else "both"
    usual = {backbone.usual_faces for backbone in backbones}
    return usual.pop() if len(usual) == 1 else "whole"
