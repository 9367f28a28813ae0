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
    ShapedHead,
    Shapes,
    Task,
    TrainableHead,
    feature_scaling,
    part_widths,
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
from fbpbench.training.encoders.features import (
    Extractor,
    StoredFeatures,
    extract_together,
    feature_folder,
)
from fbpbench.training.encoders.parts import Parts, named_shapes
from fbpbench.training.encoders.probe import Identity, close, identify
from fbpbench.training.loop.learner import BatchInput, Learner
from fbpbench.training.loop.network import (
    FixedScaler,
    Network,
    head_module,
    saved_shapes,
    with_shapes,
)
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.loop.watching import watching
from fbpbench.training.model_files import Example, Model
from fbpbench.training.outputs import Predicted, checked_prediction, from_outputs
from fbpbench.training.pipeline import Pipeline, Trained, backbone_record, has_changed
from fbpbench.training.samples.augment import Augmented
from fbpbench.training.samples.training_set import TrainingSet
from fbpbench.training.services.jobs import KeyedJob

_HELD_VALUES = 2**25  # how many of the features that stay in the cache are read at once

Features = Tensor | StoredFeatures


@dataclass(frozen=True)
class HeadFitter:
    head: ConfiguredPlugin[Head]
    options: TrainOptions
    hardware: Hardware
    checkpoint: Path | None = None
    """The split's checkpoint, which names its live curves."""

    def fit(
        self, features: Features, labels: Labels, inner: InnerSplit, seed: int, trial: bool = False
    ) -> tuple[Fit, Curve]:
        """A trainable head finds its best epoch on the inner split. It is then trained afresh on
        every row for that many epochs. Nobody needs the curve of a `trial`."""
        with blaming(self.head.title):
            if isinstance(self.head.plugin, FittedHead):
                assert isinstance(features, Tensor)
                with self.hardware.seeded("head", seed):
                    return self._fitted(self.head.plugin, features, labels, inner, seed), {}
            assert isinstance(self.options, LoopOptions)
            train = partial(self._train, features, labels, seed)
            everything = InnerSplit(torch.arange(len(features)), torch.arange(0))
            stage, epochs, curve = "trial " if trial else "", self.options.epochs, Curve()
            if self.options.patience or not trial:
                search, curve = train(inner, epochs, f"{stage}search")
                epochs = search.chosen["epoch"]
            return train(everything, epochs, f"{stage}refit")[0], curve

    def predict(self, fit: Fit, features: Features, task: Task, scale: Scale) -> Tensor:
        return self.apply(fit, features, task, scale).values

    @torch.no_grad()
    def apply(self, fit: Fit, features: Features, task: Task, scale: Scale) -> Predicted:
        head, who = self.head.plugin, self.head.title
        with blaming(who), self.hardware.seeded("predict"):
            if isinstance(head, FittedHead):
                assert isinstance(features, Tensor)
                shares, values = head.distribution(fit, features), head.predict(fit, features)
                return checked_prediction(values, shares, len(features), task, scale, who)
            assert isinstance(head, TrainableHead)
            rows = torch.arange(len(features))
            width = features[rows[:1]].shape[1]
            network = self.network(fit, width, task, scale)
            if isinstance(features, Tensor):
                return from_outputs(head, network.on_features(features), task, scale, who)
            outputs = [network.on_features(features[b]) for b in rows.split(_held_rows(width))]
            return from_outputs(head, torch.cat(outputs), task, scale, who)

    def network(self, fit: Fit, width: int, task: Task, scale: Scale) -> Network:
        """A trainable head as it was fitted to `width` features, behind its scaler."""
        assert isinstance(self.head.plugin, TrainableHead)
        saved = ((name.partition("."), value) for name, value in fit.arrays.items())
        scaling = {name: value for (part, _, name), value in saved if part == "scaler"}
        scaler = FixedScaler(scaling) if scaling else nn.Identity()
        shapes = saved_shapes(fit) or {"features": (width,)}
        network = Network(nn.Identity(), scaler, head_module(self.head.plugin, shapes, task, scale))
        network.restore(fit)
        return network.eval()

    def learner(self, features: Features, labels: Labels, rows: InnerSplit, seed: int) -> Learner:
        """A new network of a trainable head, ready for its first epoch."""
        head, options, hardware = self.head.plugin, self.options, self.hardware
        assert isinstance(head, TrainableHead)
        assert isinstance(options, LoopOptions)
        source = features.to(hardware.device) if isinstance(features, Tensor) else features
        width = features[rows.fit[:1]].shape[1]

        def inputs(batch: Tensor, own: Labels, training: bool) -> BatchInput:
            return BatchInput(source[batch].to(hardware.device), own)

        with hardware.seeded("head", seed):
            shapes = labels.shapes or {"features": (width,)}
            module = head_module(head, shapes, labels.task, labels.scale)
            head.prepare(module, labels.map(lambda tensor: tensor[rows.fit]))
        scaler: nn.Module = nn.Identity()
        if options.scale_inputs:
            # Features that stay in the cache are scaled by evenly spaced rows.
            step = 1 if isinstance(features, Tensor) else -(-len(rows.fit) // _held_rows(width))
            known = features[rows.fit[::step]]
            scaler = FixedScaler(feature_scaling(known, known.dtype, labels.widths))
        network = Network(nn.Identity(), scaler, module)
        return Learner(network, head, inputs, labels, rows, options, hardware)

    def _fitted(
        self, head: FittedHead, features: Tensor, labels: Labels, inner: InnerSplit, seed: int
    ) -> Fit:
        device = self.hardware.device
        if device.type in ("cpu", "mps") or not vars(type(head)).get("uses_device"):
            return head.fit(features, labels, inner, seed)  # MPS has no float64
        given = features.to(device), labels.map(lambda tensor: tensor.to(device))
        with device:
            fit = head.fit(*given, inner, seed)
        return Fit({name: array.cpu() for name, array in fit.arrays.items()}, fit.chosen)

    def _train(
        self,
        features: Features,
        labels: Labels,
        seed: int,
        rows: InnerSplit,
        epochs: int,
        stage: str,
    ) -> tuple[Fit, Curve]:
        learner = self.learner(features, labels, rows, seed)
        with watching(learner, epochs, self.checkpoint, stage) as watch:
            curve = take_steps(
                learner,
                epochs,
                label=f"Training the head {self.head.name!r}",
                stage=("head", seed),
                hardware=self.hardware,
                checkpoint=None,
                stop=learner.settled,
                watch=watch,
            )
        shaped = isinstance(self.head.plugin, ShapedHead)
        return with_shapes(learner.fit(), labels.shapes if shaped else {}), curve


def _held_rows(width: int) -> int:
    return max(32, _HELD_VALUES // width)


def shapes_of(pipeline: Pipeline, parts: Sequence[Parts]) -> Shapes:
    """What the head is told, given the parts of each backbone."""
    shapes: dict[str, tuple[int, ...]] = {}
    for backbone, own in zip(pipeline.backbones.members, parts, strict=True):
        views = pipeline.context.framing.views((), backbone.plugin.framing)
        shapes |= named_shapes(backbone.name, own, len(views))
    return shapes


def with_parts(labels: Labels, shapes: Shapes) -> Labels:
    """The labels that go with frozen features of these shapes."""
    return replace(labels, shapes=shapes, widths=part_widths(shapes))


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
        work = []
        for backbone in self.backbones.members:
            if backbone.name in jobs or backbone.name in self._latest:
                extractor = self._extractor(backbone, jobs.get(backbone.name))
                if not extractor.encoder.inputs.names:
                    views = self.context.framing.every_view(images, backbone.plugin.framing)
                    work.append((extractor, views))
        extract_together(work)

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Trained:
        """The head is fitted twice in the same way: without the validation images, so as to
        predict them, and then on the whole training part."""
        extractors = [self._extractor(b, jobs.get(b.name)) for b in self.backbones.members]
        trial, whole, scale = data.trial, data.whole, data.whole.labels.scale
        rows = torch.arange(len(whole.samples))

        def features(source: TrainingSet, chosen: Tensor) -> Features:
            samples = [source.samples[row] for row in chosen.tolist()]
            return self._features(extractors, [sample.image for sample in samples], samples)

        needed = [*whole.samples, *trial.samples]
        for extractor, view in self._views(extractors, [sample.image for sample in needed]):
            extractor.extract(view, needed)
        shapes = shapes_of(self, [extractor.identity.parts for extractor in extractors])
        fitter = replace(self.fitter, checkpoint=checkpoint)
        fewer = with_parts(trial.labels.map(lambda tensor: tensor[trial.inner.fit]), shapes)
        fit, _ = fitter.fit(features(trial, trial.inner.fit), fewer, trial.nested, seed, trial=True)
        held_out = features(trial, trial.inner.validation)
        validation = fitter.predict(fit, held_out, self.task, scale)

        labels = with_parts(whole.labels, shapes)
        fit, curve = fitter.fit(features(whole, rows), labels, whole.inner, seed)
        few = features(whole, rows[:2])[rows[:2]]
        example = Example(few, fitter.predict(fit, few.clone(), self.task, scale))
        model = Model(
            fit, scale, [kept_backbone(e.encoder, e.identity) for e in extractors], example
        )
        backbone = backbone_record([extractor.encoder for extractor in extractors])
        return Trained(model, whole, rows, curve, validation, backbone)

    def apply(self, model: Model, images: Sequence[Path], samples: Sequence[Sample]) -> Predicted:
        features = self._features(self.restored(model), images, samples)
        return self.fitter.apply(model.fit, features, self.task, model.scale)

    def require_unchanged(self, model: Model) -> None:
        for extractor, kept in zip(self.restored(model), model.frozen, strict=True):
            if not alike(kept.sketch, extractor.identity.sketch):
                raise has_changed(f"The backbone {extractor.name!r}")
        if example := model.example:
            now = self.fitter.predict(model.fit, example.features, self.task, model.scale)
            if not close(example.outputs, now):
                raise has_changed(self.head.title)

    @property
    def fitter(self) -> HeadFitter:
        return HeadFitter(self.head, self.options, self.context.hardware)

    def _features(
        self, extractors: Sequence[Extractor], images: Sequence[Path], samples: Sequence[Sample]
    ) -> Features:
        """Tokens and feature maps stay in the cache, unless the head fits itself to them all."""
        views = self._views(extractors, images)
        stored = StoredFeatures([(e.store, e.extract(view, samples)) for e, view in views])
        large = any(len(shape) > 1 for e in extractors for _, shape in e.identity.parts)
        if large and isinstance(self.head.plugin, TrainableHead):
            return stored
        return stored[torch.arange(len(stored))]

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

    def restored(self, model: Model) -> list[Extractor]:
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
