"""Scores new images with a finished run's fitted models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.analysis import restore
from fbpbench.api import Backbone, Part, Scale, UserError
from fbpbench.config import options
from fbpbench.config.resolve import ConfiguredPlugin
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.data import duplicates
from fbpbench.data.lookup import IMAGE_SUFFIXES
from fbpbench.errors import blaming, indented_list
from fbpbench.results.read import Result
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, walk
from fbpbench.storage.stamp import alike
from fbpbench.training import frozen, joined, model_files
from fbpbench.training.backbones import feature_folder, load_weights
from fbpbench.training.context import RunContext
from fbpbench.training.features import Extractor
from fbpbench.training.finetune import WholeModel
from fbpbench.training.hardware import Hardware
from fbpbench.training.outputs import answers, checked, prediction_shape


@dataclass(frozen=True)
class Outputs:
    """What each chosen model gave. A class that a model never learnt comes just below its last."""

    each: Sequence[Tensor]
    part: Part

    def answers(self) -> list[Sequence[float | str]]:
        return [answers(output, len(output), self.part, "The head") for output in self.each]

    def averaged(self) -> Sequence[float | str]:
        return answers(
            torch.stack(list(self.each)).mean(0), len(self.each[0]), self.part, "The head"
        )


def find_images(paths: Sequence[Path]) -> dict[Path, str]:
    """The content hash of each image in files and folders. One that is unreadable stops it all."""
    found: dict[Path, str] = {}
    for path in paths:
        inside = (f for f in walk(path) if f.suffix.lower() in IMAGE_SUFFIXES)
        if not (files := list(inside) if path.is_dir() else [path]):
            raise UserError(f"{path} has no images.")
        found |= {file: content_digest(file) for file in files}
    _, unreadable = duplicates.sign({key: file for file, key in found.items()}, Cache.default())
    if faults := [f"{file}: {unreadable[key]}" for file, key in found.items() if key in unreadable]:
        raise UserError(f"{len(faults)} of the images cannot be read:{indented_list(faults)}")
    return found


def predict(
    result: Result,
    images: Sequence[Path],
    digests: Mapping[Path, str],
    fold: int | None,
    seed: int | None,
    device: str,
) -> Outputs:
    splits = [s for s in result.splits if fold in (None, s["fold"]) and seed in (None, s["seed"])]
    if not splits:
        raise UserError(
            f"This run has folds 1 to {result.n_folds} and seeds 0 to {result.config['seeds'] - 1}."
        )
    hardware = Hardware.choose(device, splits[0]["hardware"]["precision"])
    scorer = _Scorer(result, images, RunContext(hardware, Cache.default(), digests))
    task, names = result.config["task"], tuple(result.record["data"]["class_names"])
    each = []
    with progress.bar("Models", len(splits)) as advance:
        for split in splits:
            model = model_files.load(result.folder, split["fold"], split["seed"])
            shape = prediction_shape(len(images), task, model.scale)
            output = checked(scorer(model), shape, "The head")
            if task == "classification":
                columns = torch.tensor([names.index(name) for name in model.scale.class_names])
                floor = output.amin(1, keepdim=True).expand(-1, len(names)) - 1e-3
                output = floor.index_copy(1, columns, output)
            each.append(output)
            advance(1)
    return Outputs(each, Part((), Scale(class_names=names), task))


class _Scorer:
    def __init__(self, result: Result, images: Sequence[Path], context: RunContext) -> None:
        self.result, self.images, self.context = result, images, context
        self._latest: dict[str, tuple[str | None, Tensor]] = {}  # features, by backbone

    def __call__(self, model: model_files.Model) -> Tensor:
        config, hardware = self.result.config, self.context.hardware
        head = restore.plugin(self.result, "head", model.paths)
        backbones = restore.backbones(self.result, model.paths)
        with blaming(head.title), hardware.seeded("predict"):
            if config["tune"] == "frozen":
                pairs = zip(backbones.members, model.frozen, strict=True)
                features = torch.cat([self._features(*pair) for pair in pairs], 1)
                return frozen.predict(head.plugin, model.fit, features, config["task"], model.scale)
            encoder = joined.join([member.plugin.blank() for member in backbones.members])
            recipe = FinetuneOptions(**options.parse(FinetuneOptions, "train", config["train"]))
            whole = WholeModel(
                encoder,
                backbones.name,
                head,
                config["task"],
                model.scale,
                recipe,
                self.context,
            )
            return whole.predict(model.fit, self.images)

    def _features(
        self, backbone: ConfiguredPlugin[Backbone], kept: model_files.FrozenBackbone
    ) -> Tensor:
        if backbone.name in self._latest and self._latest[backbone.name][0] == kept.file:
            return self._latest[backbone.name][1]
        with blaming(backbone.title), self.context.hardware.seeded("backbone", 0):
            encoder = backbone.plugin.blank() if kept.file else backbone.plugin.build()
        if kept.file:
            load_weights(
                encoder, model_files.load_backbone(self.result.folder, kept.file), kept.file
            )
        record = self.result.config["backbone"] if kept.file else backbone.record
        folder = feature_folder(record, backbone.source, None, self.context)
        extract = Extractor(encoder, backbone.name, folder, self.context)
        if not alike(kept.sketch, extract.sketch):
            raise UserError(
                f"{backbone.title} no longer gives the features that this run's heads learnt from: "
                "its code or its weights have changed. Restore them, or run the method again."
            )
        self._latest[backbone.name] = kept.file, extract(self.images)
        return self._latest[backbone.name][1]
