"""Runs an experiment: training part -> augmenter -> backbone -> head -> scores -> result."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from fbpbench import frozen, metrics, progress
from fbpbench.api import Part, Sample, TrainableHead
from fbpbench.augmentation import extra_samples
from fbpbench.config import Request, resolve
from fbpbench.encoders import Encoders
from fbpbench.experiment import Experiment, Fold, prepare
from fbpbench.finetune import WholeModel
from fbpbench.labels import inner_split, label_tensors
from fbpbench.outputs import checked, prediction_shape
from fbpbench.recipe import Recipe
from fbpbench.results import Result
from fbpbench.runfolder import RunFolder


def run(**options: Any) -> Result:
    """Run a method and return its result. The options are those of `fbpbench run`:

    >>> run(backbone="dit", augmenter="omega", set={"backbone.steps": 100})

    Raises `fbpbench.api.UserError` for a mistake in the options or the data.
    """
    return execute(prepare(resolve(Request.of(options))))


def execute(experiment: Experiment) -> Result:
    config = experiment.config
    encoders = Encoders(config.backbone, experiment.context)
    first_job = encoders.job(experiment.folds[0].part.samples)
    weights = encoders.starting_weights(first_job, config.request.tune == "frozen")

    folder = RunFolder(experiment)
    with folder.opened(weights):
        if result := folder.finished():
            progress.note("Nothing has changed since this run finished, so it is not run again.")
            return result
        every = [(fold, seed) for fold in experiment.folds for seed in experiment.seeds]
        left = [(fold, seed) for fold, seed in every if not folder.has(fold.split.fold, seed)]
        if done := len(every) - len(left):
            progress.note(f"Resuming: {done} of {len(every)} splits are finished.")
        with progress.bar("Splits", len(every), done) as advance:
            for fold, seed in left:
                _run_split(experiment, fold, seed, encoders, folder)
                advance(1)
        return folder.finish()


def _run_split(
    experiment: Experiment, fold: Fold, seed: int, encoders: Encoders, folder: RunFolder
) -> None:
    config, context, similar = experiment.config, experiment.context, experiment.audit.similar
    part, number, hardware = fold.part, fold.split.fold, experiment.context.hardware
    head, began = config.head.plugin, time.monotonic()
    split_seed = 1000 * seed + number

    with hardware.seeded("augmenter", split_seed):
        augmenter = config.augmenter
        extra = extra_samples(augmenter.plugin, augmenter.name, part, split_seed, context)
    labels = label_tensors(part, extra, similar)
    inner = inner_split(part, labels, similar, split_seed)
    train_images = [sample.image for sample in (*part.samples, *extra)]
    test_images: list[Path] = [sample.image for sample in fold.split.test]

    job = encoders.job(part.samples)
    if config.request.tune == "frozen":
        extract = encoders.frozen(job)
        encoder, features = extract.encoder, extract(train_images)
        fit, curve = frozen.fit_head(
            head, config.head.name, features, labels, inner, config.train, split_seed, hardware
        )
        with hardware.seeded("predict"):
            output = frozen.predict(head, fit, extract(test_images), part.task, part.scale)
        backbone_file = None if encoder.downloaded else folder.keep_backbone(extract)
    else:
        assert isinstance(head, TrainableHead)
        assert isinstance(config.train, Recipe)
        encoder, backbone_file = encoders.fresh(job, split_seed), None
        model = WholeModel(
            encoder, config.backbone.name, head, part.task, part.scale, config.train, hardware
        )
        checkpoint = folder.checkpoint(number, seed)
        fit, curve = model.fit(train_images, labels, inner, split_seed, checkpoint)
        with hardware.seeded("predict"):
            output = model.predict(fit, test_images)

    # Only now, with every plugin done, are the test labels read.
    shape = prediction_shape(len(test_images), part.task, part.scale)
    predictions = _answers(checked(output, shape, f"The head {config.head.name!r}"), part)
    scored = metrics.score(predictions, fold.split.test, part.task, experiment.audit.data.scale)
    record = {
        "seed": seed,
        "fold": number,
        "n_train": len(part.samples),
        "n_test": len(test_images),
        "n_synthetic": len(extra),
        "n_dropped": fold.split.n_dropped,
        **scored,
        "chosen": dict(fit.chosen),
        "class_counts": {"real": _counts(part.samples, part), "synthetic": _counts(extra, part)},
        "augmenter": {**fold.plan.details, "training": context.report(fold.plan.job)},
        "pretraining": context.report(job),
        "curve": curve,
        "seconds": round(time.monotonic() - began, 1),
        "hardware": hardware.record(),
    }
    backbone = {
        "trained_on": encoder.trained_on,
        "parameters": sum(parameter.numel() for parameter in encoder.module.parameters()),
        "preprocess": asdict(encoder.preprocess),
    }
    folder.keep_model(number, seed, fit, part.scale, backbone_file)
    folder.keep_split(record, backbone, predictions)


def _answers(output: Tensor, part: Part) -> Sequence[float | str]:
    """Scores or class names, exactly as predictions.csv will hold them."""
    if part.task == "regression":
        return [float(f"{score:.7g}") for score in output.tolist()]
    return [part.scale.class_names[label] for label in output.argmax(1).tolist()]


def _counts(samples: Sequence[Sample], part: Part) -> dict[str, int]:
    counts = Counter(sample.label for sample in samples)
    return {name: counts[label] for label, name in enumerate(part.scale.class_names)}
