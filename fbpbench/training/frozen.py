"""`--tune frozen`: the backbone only gives features, and the head is fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from fbpbench.api import (
    Backbone,
    Fit,
    FittedHead,
    Head,
    InnerSplit,
    Labels,
    Sample,
    Scale,
    Task,
    TrainableHead,
    feature_scaling,
)
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.config.train_options import LoopOptions, TrainOptions
from fbpbench.errors import blaming
from fbpbench.hardware import Hardware
from fbpbench.results.schema import Curve
from fbpbench.storage.provenance.stamp import alike
from fbpbench.training.encoders.build import (
    Pretraining,
    build_encoder,
    kept_backbone,
    restored_encoder,
    weights_file,
)
from fbpbench.training.encoders.features import Extractor, feature_folder
from fbpbench.training.encoders.probe import Identity, close, identify
from fbpbench.training.loop.learner import BatchInput, Learner
from fbpbench.training.loop.network import FixedScaler, Network
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.model_files import Example, Model
from fbpbench.training.outputs import Predicted, checked_prediction, from_outputs
from fbpbench.training.pipeline import Pipeline, Trained, backbone_record, has_changed
from fbpbench.training.samples.augment import Augmented
from fbpbench.training.samples.training_set import TrainingSet
from fbpbench.training.services.jobs import KeyedJob


@dataclass(frozen=True)
class HeadFitter:
    head: ConfiguredPlugin[Head]
    options: TrainOptions
    hardware: Hardware

    def fit(
        self, features: Tensor, labels: Labels, inner: InnerSplit, seed: int
    ) -> tuple[Fit, Curve]:
        """A trainable head finds its best epoch on the inner split. It is then trained afresh on
        every row for that many epochs."""
        with blaming(self.head.title):
            if isinstance(self.head.plugin, FittedHead):
                with self.hardware.seeded("head", seed):
                    return self.head.plugin.fit(features, labels, inner, seed), {}
            search, curve = self._train(features, labels, inner, seed, None)
            everything = InnerSplit(torch.arange(len(features)), torch.arange(0))
            return self._train(features, labels, everything, seed, search.chosen["epoch"])[0], curve

    def predict(self, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Tensor:
        return self.apply(fit, features, task, scale).values

    @torch.no_grad()
    def apply(self, fit: Fit, features: Tensor, task: Task, scale: Scale) -> Predicted:
        head, who = self.head.plugin, self.head.title
        with blaming(who), self.hardware.seeded("predict"):
            if isinstance(head, FittedHead):
                shares, values = head.distribution(fit, features), head.predict(fit, features)
                return checked_prediction(values, shares, len(features), task, scale, who)
            assert isinstance(head, TrainableHead)
            saved = ((name.partition("."), value) for name, value in fit.arrays.items())
            scaling = {name: value for (part, _, name), value in saved if part == "scaler"}
            scaler = FixedScaler(scaling) if scaling else nn.Identity()
            network = Network(nn.Identity(), scaler, head.module(features.shape[1], task, scale))
            network.restore(fit)
            return from_outputs(head, network.eval().on_features(features), task, scale, who)

    def learner(self, features: Tensor, labels: Labels, rows: InnerSplit, seed: int) -> Learner:
        """A new network of a trainable head, ready for its first epoch."""
        head, options, hardware = self.head.plugin, self.options, self.hardware
        assert isinstance(head, TrainableHead)
        assert isinstance(options, LoopOptions)
        on_device = features.to(hardware.device)

        def inputs(batch: Tensor, own: Labels, training: bool) -> BatchInput:
            return BatchInput(on_device[batch], own)

        with hardware.seeded("head", seed):
            module = head.module(features.shape[1], labels.task, labels.scale)
            head.prepare(module, labels.map(lambda tensor: tensor[rows.fit]))
        scaler: nn.Module = nn.Identity()
        if options.scale_inputs:
            scaler = FixedScaler(feature_scaling(features[rows.fit], features.dtype, labels.widths))
        network = Network(nn.Identity(), scaler, module)
        return Learner(network, head, inputs, labels, rows, options, hardware)

    def _train(
        self, features: Tensor, labels: Labels, rows: InnerSplit, seed: int, epochs: int | None
    ) -> tuple[Fit, Curve]:
        learner = self.learner(features, labels, rows, seed)
        curve = take_steps(
            learner,
            epochs or learner.options.epochs,
            label=f"Training the head {self.head.name!r}",
            stage=("head", seed),
            hardware=self.hardware,
            checkpoint=None,
            stop=learner.settled,
        )
        return learner.fit(), curve


@dataclass(eq=False)
class Frozen(Pipeline):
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

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Trained:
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
        return Trained(model, whole, rows, curve, validation, backbone)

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
