"""Checks a configuration against its data and plans the splits. Every refusal happens here, before
anything is trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

from fbpbench import progress
from fbpbench.api import Dataset, Part, Plan, Sample, UserError
from fbpbench.config.request import path_of
from fbpbench.config.resolve import Config
from fbpbench.data.faces.aligned import FaceCounts
from fbpbench.data.images import duplicates
from fbpbench.data.images.guard import Guard
from fbpbench.data.load import LoadedDataset, open_dataset
from fbpbench.data.record import GroundTruth
from fbpbench.data.splits.protocols import Split, Splits, make_splits, thinned, training_part
from fbpbench.errors import blaming, indented_list
from fbpbench.hardware import Hardware
from fbpbench.results.schema import ConfigRecord
from fbpbench.storage.cache import Cache
from fbpbench.training import model_files
from fbpbench.training.encoders.build import Pretraining
from fbpbench.training.finetune import pipeline_for
from fbpbench.training.pipeline import Pipeline
from fbpbench.training.samples.inputs import supplied, together
from fbpbench.training.services.context import RunContext
from fbpbench.training.services.external import ExternalData
from fbpbench.training.services.jobs import KeyedJob


@dataclass(frozen=True)
class Fold:
    """One split, with what the plugins plan to do on its training part."""

    split: Split
    """Its test samples have no labels."""
    part: Part
    plan: Plan
    generator: KeyedJob | None
    """The plan's job, if the augmenter trains a model."""
    pretraining: Pretraining


@dataclass(frozen=True)
class Experiment:
    """A run that is ready to start."""

    config: Config
    truth: GroundTruth
    """It alone has the test labels."""
    folds: list[Fold]
    seeds: range
    pipeline: Pipeline
    context: RunContext
    seen_by_checkpoints: set[bytes]
    """The signatures of the images that the plugins' checkpoints were trained on."""
    images: list[Path]
    """The images that the splits use, as the run frames them."""
    face_counts: FaceCounts

    @cached_property
    def dataset(self) -> LoadedDataset:
        """What training may know of the dataset: its images and their copies, without labels."""
        data = self.truth.dataset.data
        data = replace(data, samples=_unlabelled(data.samples), ratings=None)
        return replace(self.truth.dataset, data=data)

    @cached_property
    def config_record(self) -> ConfigRecord:
        return self.config.record(len(self.seeds))

    @cached_property
    def id(self) -> str:
        return self.truth.run_id(self.config_record)

    @cached_property
    def family(self) -> str:
        """What the id would be for any number of seeds. Runs of one family share their splits."""
        return self.truth.run_id({**self.config_record, "seeds": 0})

    @cached_property
    def view_digests(self) -> list[str]:
        """The hash of every image that the backbone reads."""
        framing = self.context.framing
        return [framing.pin(file).digest for file in framing.every_view(self.images)]


def prepare(config: Config, dry: bool = False) -> Experiment:
    """For a `dry` run, no face is looked for just to align it."""
    request, cache = config.request, Cache.default()
    hardware = Hardware.choose(request.device, config.train.precision)
    truth = split_data(config)
    dataset, splits = truth.dataset, truth.splits
    external = guarding(dataset, config.dataset.plugin, cache)
    context = RunContext(hardware, cache, external, config.faces)
    context.framing.unsearched = set() if dry else None
    context.remember({sample.image: dataset.digests[sample.id] for sample in dataset.data.samples})
    checkpoints = [member.plugin.saved_weights() for member in config.backbone.members]
    seen = set[bytes]()
    for saved in filter(None, [*checkpoints, config.augmenter.plugin.saved_weights()]):
        seen |= _seen_without_test_images(saved, dataset, splits, cache)
    trained = [thinned(s, dataset, request.task, request.train_fraction) for s in splits.splits]
    trained = [replace(split, test=_unlabelled(split.test)) for split in trained]
    inputs = together([member.plugin.inputs() for member in config.backbone.members])
    trained = [supplied(s, inputs, f"The backbone {config.backbone.name!r}") for s in trained]
    used = [sample for sample in dataset.data.samples if sample.id in splits.folds]
    face_counts = context.framing.face_counts([s.image for s in used], [s.id for s in used])
    face_counts.tell(f"of {config.dataset.name}")
    framed = context.framing.samples
    images = [sample.image for sample in framed(used)]
    trained = [replace(s, train=framed(s.train), test=framed(s.test)) for s in trained]
    folds = [plan_fold(split, config, dataset, context) for split in trained]
    seeds = range(request.seeds or (1 if len(folds) > 1 else 5))
    of_batches = config.augmenters.of_batches
    pipeline = pipeline_for(
        config.backbone, config.head, config.train, request.task, context, of_batches
    )
    return Experiment(config, truth, folds, seeds, pipeline, context, seen, images, face_counts)


def split_data(config: Config) -> GroundTruth:
    request = config.request
    dataset = open_dataset(config.dataset, config.data_dir, config.wanted, request.task)
    splits = make_splits(dataset, request.chosen_protocol, path_of(request.split_file))
    return GroundTruth(dataset, splits)


def guarding(dataset: LoadedDataset, plugin: Dataset, cache: Cache) -> ExternalData:
    """Corpora and auxiliary data, from which this dataset's images are removed."""
    return ExternalData(cache, dataset.guard(dataset.data.samples), plugin.skip_bad)


def _unlabelled(samples: Sequence[Sample]) -> list[Sample]:
    return [replace(sample, score=None, label=None, histogram=None) for sample in samples]


def plan_fold(split: Split, config: Config, dataset: LoadedDataset, context: RunContext) -> Fold:
    part = training_part(split, dataset.data.scale, config.request.task)
    with blaming(config.head.title):
        config.head.plugin.check(part)
    with blaming(config.augmenter.title):
        plan = config.augmenter.plugin.plan(part, context)
    if plan.job and "landmarks" in config.wanted:
        raise UserError(f"{config.augmenter.title} draws new faces, which have no landmarks.")
    # A backbone pre-trains on the real images alone, so it is the same with any augmenter.
    images, pretraining = context.framing.every_view([sample.image for sample in part.samples]), {}
    for backbone in config.backbone.members:
        with blaming(backbone.title):
            if job := backbone.plugin.pretraining(images, context):
                pretraining[backbone.name] = context.jobs.keyed(job)
    return Fold(split, part, plan, context.jobs.keyed(plan.job) if plan.job else None, pretraining)


def _seen_without_test_images(
    saved: Path, dataset: LoadedDataset, splits: Splits, cache: Cache
) -> set[bytes]:
    """A checkpoint may have seen a split's own training images, as a model of the run would."""
    seen, leaked = set(model_files.load_checkpoint(saved).seen), list[str]()
    for split in splits.splits:
        own = {dataset.signatures[sample.id] for sample in split.train}
        guard = Guard([each for each in seen if each[: duplicates.WHOLE] not in own])
        found = guard.finds(dataset.pinned(split.test), cache, dataset.has_faces)
        leaked += [sample.id for sample in compress(split.test, found)]
    if dataset.face_place and not duplicates.any_face(seen):
        progress.note(
            f"{saved} keeps nothing of the faces that it saw, as was usual before version 0.3.0. "
            "Cropped, turned or mirrored copies of test images among them cannot be found."
        )
    if leaked:
        raise UserError(
            f"{saved} was trained on {len(leaked)} of the test images, or on near copies:"
            f"{indented_list(leaked, 5)}\nTrain it on this split's training part alone, "
            "or with --exclude and the dataset's folder."
        )
    return seen
