"""`--tune frozen`: the backbone only gives features, and the head is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Backbone
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.storage.provenance.stamp import alike
from fbpbench.training.augment import Augmented
from fbpbench.training.backbones import Pretraining, blank_encoder, build_encoder, load_weights
from fbpbench.training.features import Extractor, feature_folder
from fbpbench.training.head_fitting import HeadFitter
from fbpbench.training.jobs import KeyedJob
from fbpbench.training.labels import TrainingSet
from fbpbench.training.method import Method, Outcome, backbone_record, has_changed
from fbpbench.training.model_files import Example, FrozenBackbone, Model
from fbpbench.training.probe import Identity, close, identify


@dataclass(eq=False)
class Frozen(Method):
    _latest: dict[str, tuple[KeyedJob | None, Extractor]] = field(default_factory=dict)
    """By backbone. One extractor serves every seed, and every split with the same pre-training."""

    def starting_points(self, jobs: Pretraining) -> list[Identity]:
        return [
            identify(build_encoder(backbone, None, 0, self.context), backbone.name)
            if backbone.name in jobs
            else self._extractor(backbone, None).identity
            for backbone in self.backbones.members
        ]

    def warm_up(self, images: Sequence[Path], jobs: Pretraining) -> None:
        for backbone in self.backbones.members:
            if backbone.name in jobs or backbone.name in self._latest:
                extractor = self._extractor(backbone, jobs.get(backbone.name))
                extractor.extract(self.context.framing.every_view(images))

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Outcome:
        """The head is fitted twice in the same way: without the validation images, so as to
        predict them, and then on the whole training part."""
        extractors = [self._extractor(b, jobs.get(b.name)) for b in self.backbones.members]
        trial, whole, scale = data.trial, data.whole, data.whole.labels.scale
        rows = torch.arange(len(whole.samples))

        def features(source: TrainingSet, chosen: Tensor) -> Tensor:
            images = [source.samples[n].image for n in chosen.tolist()]
            return _side_by_side(extractors, self.context.framing.views(images))

        needed = [sample.image for sample in (*whole.samples, *trial.samples)]
        for extractor in extractors:
            extractor.extract(self.context.framing.every_view(needed))
        fewer = trial.labels.map(lambda tensor: tensor[trial.inner.fit])
        fit, _ = self._fitter.fit(features(trial, trial.inner.fit), fewer, trial.nested, seed)
        held_out = features(trial, trial.inner.validation)
        validation = self._fitter.predict(fit, held_out, self.task, scale)

        fit, curve = self._fitter.fit(features(whole, rows), whole.labels, whole.inner, seed)
        few = features(whole, rows[:2])
        example = Example(few, self._fitter.predict(fit, few.clone(), self.task, scale))
        model = Model(fit, scale, list(map(_kept, extractors)), example)
        backbone = backbone_record([extractor.encoder for extractor in extractors])
        return Outcome(model, whole, rows, curve, validation, backbone)

    def predict(self, model: Model, images: Sequence[Path]) -> Tensor:
        features = _side_by_side(self._restored(model), self.context.framing.views(images))
        return self._fitter.predict(model.fit, features, self.task, model.scale)

    def require_unchanged(self, model: Model) -> None:
        for extractor, kept in zip(self._restored(model), model.frozen, strict=True):
            if not alike(kept.sketch, extractor.identity.sketch):
                raise has_changed(f"The backbone {extractor.name!r}")
        if example := model.example:
            now = self._fitter.predict(model.fit, example.features, self.task, model.scale)
            if not close(example.outputs, now):
                raise has_changed(self.head.title)

    @property
    def _fitter(self) -> HeadFitter:
        return HeadFitter(self.head, self.options, self.context.hardware)

    def _extractor(self, backbone: ConfiguredPlugin[Backbone], job: KeyedJob | None) -> Extractor:
        before, extractor = self._latest.get(backbone.name, (None, None))
        if extractor is None or (before and before.key) != (job and job.key):
            encoder = build_encoder(backbone, job, 0, self.context)
            folder = feature_folder(backbone, job, self.context)
            extractor = Extractor(encoder, backbone.name, folder, self.context)
            self._latest[backbone.name] = job, extractor
        return extractor

    def _restored(self, model: Model) -> list[Extractor]:
        """The extractors that a model learnt from."""
        extractors = []
        for backbone, kept in zip(self.backbones.members, model.frozen, strict=True):
            _, latest = self._latest.get(backbone.name, (None, None))
            if latest is None or _file_name(latest) != kept.file:
                if kept.state is None:
                    encoder = build_encoder(backbone, None, 0, self.context)
                else:
                    encoder = blank_encoder(backbone, self.context)
                    load_weights(encoder, kept.state, str(kept.file))
                folder = feature_folder(backbone, None, self.context)
                latest = Extractor(encoder, backbone.name, folder, self.context)
                self._latest[backbone.name] = None, latest
            extractors.append(latest)
        return extractors


def _side_by_side(extractors: Sequence[Extractor], views: Sequence[Sequence[Path]]) -> Tensor:
    parts = [extract(images) for extract in extractors for images in views]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def _kept(extractor: Extractor) -> FrozenBackbone:
    file = _file_name(extractor)
    state = extractor.encoder.module.state_dict() if file else None
    return FrozenBackbone(file, extractor.identity.sketch, state)


def _file_name(extractor: Extractor) -> str | None:
    """Weights that the backbone's options download again need no file."""
    name = f"backbone-{extractor.identity.weights[:16]}.safetensors"
    return None if extractor.encoder.downloaded else name
