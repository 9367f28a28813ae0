"""`--tune frozen`: the backbone only gives features, and the head is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Backbone, Sample
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.storage.provenance.stamp import alike
from fbpbench.training.augment import Augmented
from fbpbench.training.backbones import (
    Pretraining,
    build_encoder,
    kept_backbone,
    restored_encoder,
    weights_file,
)
from fbpbench.training.features import Extractor, feature_folder
from fbpbench.training.head_fitting import HeadFitter
from fbpbench.training.jobs import KeyedJob
from fbpbench.training.labels import TrainingSet
from fbpbench.training.method import Method, Outcome, backbone_record, has_changed
from fbpbench.training.model_files import Example, Model
from fbpbench.training.outputs import Predicted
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
                if not extractor.encoder.inputs.names:
                    extractor.extract(
                        self.context.framing.every_view(images, backbone.plugin.framing)
                    )

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Outcome:
        """The head is fitted twice in the same way: without the validation images, so as to
        predict them, and then on the whole training part."""
        extractors = [self._extractor(b, jobs.get(b.name)) for b in self.backbones.members]
        trial, whole, scale = data.trial, data.whole, data.whole.labels.scale
        rows = torch.arange(len(whole.samples))

        def parts(source: TrainingSet, chosen: Tensor) -> list[Tensor]:
            samples = [source.samples[row] for row in chosen.tolist()]
            return self._parts(extractors, [sample.image for sample in samples], samples)

        def features(source: TrainingSet, chosen: Tensor) -> Tensor:
            return _side_by_side(parts(source, chosen))

        needed = [*whole.samples, *trial.samples]
        for extractor, view in self._views(extractors, [sample.image for sample in needed]):
            extractor.extract(view, needed)
        widths = tuple(part.shape[1] for part in parts(whole, rows[:1]))
        fewer = replace(trial.labels.map(lambda tensor: tensor[trial.inner.fit]), widths=widths)
        fit, _ = self._fitter.fit(features(trial, trial.inner.fit), fewer, trial.nested, seed)
        held_out = features(trial, trial.inner.validation)
        validation = self._fitter.predict(fit, held_out, self.task, scale)

        labels = replace(whole.labels, widths=widths)
        fit, curve = self._fitter.fit(features(whole, rows), labels, whole.inner, seed)
        few = features(whole, rows[:2])
        example = Example(few, self._fitter.predict(fit, few.clone(), self.task, scale))
        model = Model(
            fit, scale, [kept_backbone(e.encoder, e.identity) for e in extractors], example
        )
        backbone = backbone_record([extractor.encoder for extractor in extractors])
        return Outcome(model, whole, rows, curve, validation, backbone)

    def apply(self, model: Model, images: Sequence[Path], samples: Sequence[Sample]) -> Predicted:
        features = _side_by_side(self._parts(self._restored(model), images, samples))
        return self._fitter.apply(model.fit, features, self.task, model.scale)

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

    def _parts(
        self, extractors: Sequence[Extractor], images: Sequence[Path], samples: Sequence[Sample]
    ) -> list[Tensor]:
        return [extract(view, samples) for extract, view in self._views(extractors, images)]

    def _views(
        self, extractors: Sequence[Extractor], images: Sequence[Path]
    ) -> list[tuple[Extractor, Sequence[Path]]]:
        return [
            (extractor, view)
            for backbone, extractor in zip(self.backbones.members, extractors, strict=True)
            for view in self.context.framing.views(images, backbone.plugin.framing)
        ]

    def _extractor(self, backbone: ConfiguredPlugin[Backbone], job: KeyedJob | None) -> Extractor:
        before, extractor = self._latest.get(backbone.name, (None, None))
        if extractor is None or (before and before.key) != (job and job.key):
            build = partial(build_encoder, backbone, job, 0, self.context)
            folder = feature_folder(backbone, job, self.context)
            predictable = job is None and backbone.plugin.is_predictable()
            extractor = Extractor(build, backbone.name, folder, self.context, predictable)
            self._latest[backbone.name] = job, extractor
        return extractor

    def _restored(self, model: Model) -> list[Extractor]:
        """The extractors that a model learnt from."""
        extractors = []
        for backbone, kept in zip(self.backbones.members, model.frozen, strict=True):
            _, latest = self._latest.get(backbone.name, (None, None))
            if latest is None or weights_file(latest.encoder, latest.identity) != kept.file:
                build = partial(restored_encoder, backbone, kept, self.context)
                folder = feature_folder(backbone, None, self.context)
                latest = Extractor(build, backbone.name, folder, self.context)
                self._latest[backbone.name] = None, latest
            extractors.append(latest)
        return extractors


def _side_by_side(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
