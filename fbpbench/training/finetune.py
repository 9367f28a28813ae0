"""`--tune full`: the backbone and the head are trained together, on random crops and flips."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fbpbench.api import (
    BatchAugmenter,
    Encoder,
    Head,
    InnerSplit,
    Labels,
    Sample,
    Scale,
    Shapes,
    Task,
    TrainableHead,
    part_widths,
)
from fbpbench.config.plugins import Backbones, ConfiguredPlugin
from fbpbench.config.train_options import FinetuneOptions, TrainOptions
from fbpbench.data.images.decoding import batches, chunks
from fbpbench.errors import blaming
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Shards
from fbpbench.training.encoders.build import (
    Pretraining,
    blank_encoder,
    build_encoder,
    join,
    kept_backbone,
    restored_encoder,
)
from fbpbench.training.encoders.features import feature_folder, subfolder
from fbpbench.training.encoders.layers import arrange, trains_a_part
from fbpbench.training.encoders.prefix import Cut, Prefix, find_cut
from fbpbench.training.encoders.probe import Identity, close, identify, probe, probe_parts
from fbpbench.training.frozen import Frozen, shapes_of
from fbpbench.training.loop.learner import BatchInput, Learner
from fbpbench.training.loop.network import Layers, Network, RunningScaler, head_module
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.loop.watching import watching
from fbpbench.training.model_files import Example, FrozenBackbone, Model
from fbpbench.training.outputs import Predicted, from_outputs
from fbpbench.training.pipeline import Pipeline, Trained, backbone_record, has_changed
from fbpbench.training.samples.augment import Augmented
from fbpbench.training.samples.crops import Crops
from fbpbench.training.samples.inputs import annotations_of, require_samples
from fbpbench.training.samples.training_set import TrainingSet
from fbpbench.training.services.context import RunContext


@dataclass(frozen=True)
class _Arranged:
    """The backbones as one encoder, frozen and adapted as the options say."""

    encoder: Encoder
    layers: Layers
    starts: Sequence[FrozenBackbone]
    """If only a part is trained, the backbones as they were before."""
    shapes: Shapes
    prefix: Prefix | None = None


@dataclass(eq=False)
class Finetuned(Pipeline):
    options: FinetuneOptions
    augmenters: Sequence[ConfiguredPlugin[BatchAugmenter]] = ()
    _latest: _Arranged | None = field(default=None)
    """It can take the weights of any model with the same `starts`, so it is used again."""
    _cut: Cut | None = field(default=None)

    def starting_points(self, jobs: Pretraining) -> list[Identity]:
        members = self.backbones.members
        encoders = [build_encoder(backbone, None, 0, self.context) for backbone in members]
        found = [identify(e, backbone.name) for e, backbone in zip(encoders, members, strict=True)]
        self._arrange(encoders, (), 0)
        return found

    def warm_up(self, images: Sequence[Path], jobs: Pretraining) -> None:
        for job in jobs.values():
            self.context.jobs.trained(job, self.context)
        encoder = self.arranged(()).encoder
        self.context.pixels(
            images, self.crops(encoder).loaded_size, encoder.preprocess.interpolation
        )

    def fit(self, data: Augmented, jobs: Pretraining, seed: int, checkpoint: Path) -> Trained:
        """With patience, the validation images choose the epoch. They are trained on only in a
        refit. Without patience, every image is trained on and the last epoch is kept."""
        everything = InnerSplit(torch.arange(len(data.whole.samples)), torch.arange(0))
        rows = data.trial.inner if self.options.patience else everything
        source = data.trial if self.options.patience else data.whole
        outcome = self._train(source, rows, jobs, seed, checkpoint, None)
        if not self.options.refit:
            return outcome
        epochs = outcome.model.fit.chosen["epoch"]
        refitted = self._train(data.whole, everything, jobs, seed, checkpoint, epochs)
        return replace(refitted, curve=outcome.curve, validation=outcome.validation)

    @torch.no_grad()
    def apply(self, model: Model, images: Sequence[Path], samples: Sequence[Sample]) -> Predicted:
        arranged, hardware = self.arranged(model.frozen), self.context.hardware
        encoder, prefix = arranged.encoder, arranged.prefix
        require_samples(encoder.inputs, samples)
        # Every batch is full, so that an image's prediction does not depend on its company.
        size, pinned = self.options.batch_size, list(map(self.context.pin, images))
        groups = chunks([*range(len(pinned)), *[0] * (-len(pinned) % size)], size)
        crops, files = self.crops(encoder), ([pinned[n] for n in group] for group in groups)
        decoded, outputs = batches(files, crops.loaded_size, encoder.preprocess.interpolation), []
        with blaming(self._both), hardware.seeded("predict"):
            network = self.restored(model).to(hardware.device)
            for group, pixels in zip(groups, decoded, strict=True):
                own = [samples[n] for n in group] if samples else []
                given = crops.plain(pixels), annotations_of(encoder.inputs, own, hardware.device)
                keys, known = [pinned[n].digest for n in group], {}
                if prefix:  # these images are other folds' training images
                    prefix.fill(keys, given[0].__getitem__)
                    known = prefix.known(keys)
                outputs.append(network.head(network.features(*given, hardware, known)))
            return self._predicted(torch.cat(outputs)[: len(images)].cpu(), model.scale)

    def require_unchanged(self, model: Model) -> None:
        if before := model.example:
            with blaming(self._both):
                network = self.restored(model)
            encoder = self.arranged(model.frozen).encoder
            now = self._example(encoder, network, model.scale, before.features)
            if not close(before.features, now.features):
                raise has_changed(f"The backbone {self.backbones.name!r}")
            if not close(before.outputs, now.outputs):
                raise has_changed(self.head.title)

    @property
    def _trainable(self) -> TrainableHead:
        assert isinstance(self.head.plugin, TrainableHead)
        return self.head.plugin

    @property
    def _both(self) -> str:
        return f"{self.head.title}, or the backbone {self.backbones.name!r} under it,"

    def _train(
        self,
        data: TrainingSet,
        rows: InnerSplit,
        jobs: Pretraining,
        seed: int,
        checkpoint: Path,
        epochs: int | None,
    ) -> Trained:
        """A refit gives `epochs`. It follows the same schedule, and stops there."""
        members = self.backbones.members
        encoders = [build_encoder(b, jobs.get(b.name), seed, self.context) for b in members]
        record, identities = backbone_record(encoders), list[Identity]()
        if trains_a_part(self.options):
            identities = [identify(e, b.name) for e, b in zip(encoders, members, strict=True)]
        starts = [
            deepcopy(kept_backbone(*pair)) for pair in zip(encoders, identities, strict=False)
        ]
        arranged = self._arrange(encoders, starts, seed)
        with blaming(self._both, "train.batch_size"):
            prefix = self._prefix(encoders, identities, arranged)
            arranged = self._latest = replace(arranged, prefix=prefix)
            learner = self._learner(arranged, data, rows, seed)
            count, stage = epochs or self.options.epochs, "refit" if epochs else "training"
            suffix = f".refit{checkpoint.suffix}" if epochs else checkpoint.suffix
            with watching(learner, count, checkpoint, stage) as watch:
                curve = take_steps(
                    learner,
                    count,
                    label=f"Training {self.backbones.name!r} with the head {self.head.name!r}",
                    stage=("network", seed),
                    hardware=self.context.hardware,
                    checkpoint=checkpoint.with_suffix(suffix),
                    stop=learner.settled,
                    watch=watch,
                    save_last=self.options.refit and epochs is None,
                )
        validation = None
        if learner.halves:
            validation = learner.fair.both_halves()[torch.cat(list(learner.halves)).argsort()]
        fit, scale = learner.fit(), data.labels.scale
        learner.network.restore(fit)
        example = self._example(arranged.encoder, learner.network, scale, None)
        return Trained(
            Model(fit, scale, starts, example), data, rows.fit, curve, validation, record
        )

    def _arrange(
        self, encoders: Sequence[Encoder], starts: Sequence[FrozenBackbone], seed: int
    ) -> _Arranged:
        names, whole = [backbone.name for backbone in self.backbones.members], join(encoders)
        with self.context.hardware.seeded("adapters", seed):
            layers = arrange(list(zip(names, encoders, strict=True)), whole.module, self.options)
        parts = [probe_parts(*member)[1] for member in zip(encoders, names, strict=True)]
        self._latest = _Arranged(whole, layers, starts, shapes_of(self, parts))
        return self._latest

    def arranged(self, starts: Sequence[FrozenBackbone]) -> _Arranged:
        """An encoder that can take the weights of a model with these starts."""
        if self._latest and list(self._latest.starts) == list(starts):
            return self._latest
        members = self.backbones.members
        if not starts:
            return self._arrange([blank_encoder(b, self.context) for b in members], (), 0)
        pairs = zip(members, starts, strict=True)
        return self._arrange([restored_encoder(*pair, self.context) for pair in pairs], starts, 0)

    def crops(self, encoder: Encoder) -> Crops:
        return Crops(encoder, self.options, self.context.device, self.augmenters)

    def _prefix(
        self, members: Sequence[Encoder], starts: Sequence[Identity], arranged: _Arranged
    ) -> Prefix | None:
        """The frozen blocks' outputs, if they are the same in every epoch."""
        encoder, crops = arranged.encoder, self.crops(arranged.encoder)
        if not (starts and self.options.cache_prefix) or crops.vary or encoder.inputs.names:
            return None
        network = Network(encoder.module, nn.Identity(), nn.Identity(), arranged.layers)
        self._cut = self._cut or find_cut(members, network)
        if not self._cut.stored:
            return None
        folders = [feature_folder(b, None, self.context).name for b in self.backbones.members]
        key = digest(folders, list(self._cut.stored), crops.loaded_size, code_digest(Prefix, Crops))
        weights, sketch = digest([s.weights for s in starts]), [x for s in starts for x in s.sketch]
        home = self.context.cache.path("features", key)
        store = Shards(subfolder(home, encoder, Identity(weights, sketch, ())))
        self._cut.spare(encoder.module)
        return Prefix(self._cut, store, encoder, self.context.hardware)

    def _learner(
        self, arranged: _Arranged, data: TrainingSet, rows: InnerSplit, seed: int
    ) -> Learner:
        head, hardware = self._trainable, self.context.hardware
        labels = replace(data.labels, shapes=arranged.shapes)
        with hardware.seeded("head", seed):
            network = self._network(arranged, len(rows.fit), labels.scale)
            head.prepare(network.head, labels.map(lambda tensor: tensor[rows.fit]))
        crops, paths = self.crops(arranged.encoder), [sample.image for sample in data.samples]
        interpolation = arranged.encoder.preprocess.interpolation
        pixels = self.context.pixels(paths, crops.loaded_size, interpolation)
        if prefix := arranged.prefix:
            keys = [self.context.pin(path).digest for path in paths]
            prefix.fill(keys, lambda batch: crops.plain(pixels[batch]))

        def inputs(batch: Tensor, own: Labels, training: bool) -> BatchInput:
            samples = [data.samples[row] for row in batch.tolist()]
            more = annotations_of(arranged.encoder.inputs, samples, hardware.device)
            known = prefix.known([keys[row] for row in batch.tolist()]) if prefix else {}
            if training:
                return BatchInput(*crops.varied(pixels[batch], own), more, known)
            return BatchInput(crops.plain(pixels[batch]), own, more, known)

        halves = _halves(rows.validation, labels.groups)
        return Learner(
            network, head, inputs, labels, rows, self.options, hardware, halves, pixels.read_ahead
        )

    def _network(self, arranged: _Arranged, n_samples: int, scale: Scale) -> Network:
        encoder, width = arranged.encoder, sum(part_widths(arranged.shapes))
        backbone = self.context.hardware.place(encoder.module, encoder.layout)
        scaler = RunningScaler(width, n_samples) if self.options.scale_inputs else nn.Identity()
        head = head_module(self._trainable, arranged.shapes, self.task, scale)
        return Network(backbone, scaler, head, arranged.layers)

    def restored(self, model: Model) -> Network:
        network = self._network(self.arranged(model.frozen), 0, model.scale)
        network.restore(model.fit)  # replaces the scaler's reach too
        return network.eval()

    @torch.no_grad()
    def _example(
        self, encoder: Encoder, network: Network, scale: Scale, for_head: Tensor | None
    ) -> Example:
        """The trained backbone's features for the probe, and the head's predictions for those
        features or for `for_head`."""
        features = probe(encoder, self.backbones.name)
        with blaming(self.head.title), self.context.hardware.seeded("predict"):
            outputs = network.cpu().eval().on_features(features if for_head is None else for_head)
            return Example(features, self._predicted(outputs, scale).values)

    def _predicted(self, outputs: Tensor, scale: Scale) -> Predicted:
        return from_outputs(self._trainable, outputs, self.task, scale, self.head.title)


def _halves(rows: Tensor, groups: Tensor) -> list[Tensor]:
    """The rows in two halves that share no group. There are none if there is only one group."""
    odd = groups[rows].unique(return_inverse=True)[1] % 2 == 1
    return [rows[~odd], rows[odd]] if odd.any() else []


def pipeline_for(
    backbones: Backbones,
    head: ConfiguredPlugin[Head],
    options: TrainOptions,
    task: Task,
    context: RunContext,
    augmenters: Sequence[ConfiguredPlugin[BatchAugmenter]] = (),
) -> Pipeline:
    if isinstance(options, FinetuneOptions):
        return Finetuned(backbones, head, options, task, context, augmenters)
    return Frozen(backbones, head, options, task, context)
