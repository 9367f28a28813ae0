"""Runs an experiment: training part -> augmenter -> backbone -> head -> scores -> result."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import torch

from fbpbench import progress
from fbpbench.api import Part, Sample
from fbpbench.config.resolve import Request, resolve
from fbpbench.config.train_options import LoopOptions
from fbpbench.errors import blaming
from fbpbench.results import metrics
from fbpbench.results.read import Result
from fbpbench.runner.prepare import Experiment, Fold, prepare
from fbpbench.runner.writer import RunFolder
from fbpbench.storage.files import digest
from fbpbench.storage.stamp import Stamp
from fbpbench.training import frozen, joined
from fbpbench.training.augment import extra_samples
from fbpbench.training.backbones import Encoders
from fbpbench.training.features import side_by_side
from fbpbench.training.finetune import WholeModel
from fbpbench.training.labels import inner_splits, label_tensors
from fbpbench.training.model_files import Model
from fbpbench.training.outputs import answers


def run(**options: Any) -> Result:
    """Run a method and return its result. The options are those of `fbpbench run`:

    >>> run(backbone="dit", augmenter="omega", set={"backbone.steps": 100})

    Raises `fbpbench.api.UserError` for a mistake in the options or the data.
    """
    return execute(prepare(resolve(Request.of(options))))


class Started(NamedTuple):
    backbones: Sequence[Encoders]
    stamp: Stamp


def start(experiment: Experiment) -> Started:
    """Load the backbones, to learn whether a stored run was made with the same ones."""
    config, first = experiment.config, experiment.folds[0].part.samples
    backbones = [Encoders(member, experiment.context) for member in config.backbone.members]
    starts = [b.starting_point(first, config.request.tune == "frozen") for b in backbones]
    stamp = {
        **experiment.sources,
        "weights": digest([weights for weights, _ in starts])[:16],
        "probe": [value for _, sketch in starts for value in sketch],
    }
    return Started(backbones, stamp)


def execute(experiment: Experiment, started: Started | None = None) -> Result:
    backbones, stamp = started or start(experiment)
    folder = RunFolder(experiment)
    with folder.opened(stamp):
        if result := folder.finished():
            progress.note("Nothing has changed since this run finished, so it is not run again.")
            return result
        every = [(fold, seed) for fold in experiment.folds for seed in experiment.seeds]
        left = [(fold, seed) for fold, seed in every if not folder.has(fold.split.fold, seed)]
        if done := len(every) - len(left):
            progress.note(f"Resuming: {done} of {len(every)} splits are finished.")
        with progress.bar("Splits", len(every), done) as advance:
            for fold, seed in left:
                _run_split(experiment, fold, seed, backbones, folder)
                advance(1)
        return folder.finish()


def _run_split(
    experiment: Experiment, fold: Fold, seed: int, backbones: Sequence[Encoders], folder: RunFolder
) -> None:
    config, context, similar = experiment.config, experiment.context, experiment.loaded.groups
    part, number, hardware = fold.part, fold.split.fold, experiment.context.hardware
    head, began = config.head, time.monotonic()
    split_seed = 1000 * seed + number

    context.recorded.clear()
    with hardware.seeded("augmenter", split_seed), blaming(config.augmenter.title):
        extra = extra_samples(
            config.augmenter.plugin, config.augmenter.name, part, split_seed, context
        )
    labels = label_tensors(part, extra, similar)
    inner, nested = inner_splits(part, labels, similar, split_seed)
    train_images = [sample.image for sample in (*part.samples, *extra)]
    test_images = [sample.image for sample in fold.split.test]

    if config.request.tune == "frozen":
        extractors = [backbone.frozen(part.samples) for backbone in backbones]
        encoders = [extract.encoder for extract in extractors]
        for extract in extractors:
            extract.prepare(train_images)
        test_features = side_by_side(extractors, test_images)

        def read(rows: torch.Tensor) -> torch.Tensor:
            return side_by_side(extractors, [train_images[row] for row in rows.tolist()])

        with blaming(head.title):
            fitter = frozen.Fitter(head.plugin, head.name, config.train, split_seed, hardware)
            fitted = fitter.fit(read, labels, inner, nested)
            with hardware.seeded("predict"):
                output = frozen.predict(
                    head.plugin, fitted.fit, test_features, part.task, part.scale
                )
        kept = [folder.keep_backbone(extract) for extract in extractors]
    else:
        encoders, kept = [backbone.fresh(part.samples, split_seed) for backbone in backbones], []
        assert isinstance(config.train, LoopOptions)
        model = WholeModel(
            joined.join(encoders),
            config.backbone.name,
            head,
            part.task,
            part.scale,
            config.train,
            context,
        )
        checkpoint = folder.checkpoint(number, seed)
        with blaming(f"{head.title}, or the backbone {config.backbone.name!r} under it,"):
            fitted = model.fit(train_images, labels, inner, split_seed, checkpoint)
            with hardware.seeded("predict"):
                output = model.predict(fitted.fit, test_images)

    # Only now, with every plugin done, are the test labels read.
    predictions = answers(output, len(test_images), part, head.title)
    scored = metrics.score(predictions, fold.split.test, part.task, experiment.loaded.data.scale)
    validation = None
    if fitted.validation is not None:
        held_out = [part.samples[row] for row in inner.validation.tolist()]
        guesses = answers(fitted.validation, len(held_out), part, head.title)
        validation = metrics.overall(guesses, held_out, part.task, part.scale)
    jobs = {b.backbone.name: job for b in backbones if (job := b.job(part.samples))}
    record = {
        "seed": seed,
        "fold": number,
        "n_train": len(part.samples),
        "n_test": len(test_images),
        "n_synthetic": len(extra),
        "n_dropped": fold.split.n_dropped,
        **scored,
        "validation": validation,
        "chosen": dict(fitted.fit.chosen),
        "class_counts": {"real": _counts(part.samples, part), "synthetic": _counts(extra, part)},
        "augmenter": {
            **fold.plan.details,
            **context.recorded,
            "training": context.report(fold.plan.job),
        },
        "pretraining": {name: context.report(job) for name, job in jobs.items()},
        "curve": fitted.curve,
        "seconds": round(time.monotonic() - began, 1),
        "hardware": hardware.record(),
    }
    backbone = {
        "trained_on": joined.trained_on(encoders),
        "parameters": sum(p.numel() for encoder in encoders for p in encoder.module.parameters()),
        "preprocess": [asdict(encoder.preprocess) for encoder in encoders],
    }
    folder.keep_model(number, seed, Model(fitted.fit, part.scale, kept, config.paths))
    folder.keep_split(record, backbone, predictions)


def _counts(samples: Sequence[Sample], part: Part) -> dict[str, int]:
    counts = Counter(sample.label for sample in samples)
    return {name: counts[label] for label, name in enumerate(part.scale.class_names)}
