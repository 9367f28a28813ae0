"""Runs one split with one seed: augment, fit, predict, score."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fbpbench.api import Part, Sample
from fbpbench.results.schema import Answer, BackboneRecord, Metrics, Scores, SplitRecord
from fbpbench.results.statistics.metrics import score_distribution
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.runner.prepare import Experiment, Fold
from fbpbench.training.model_files import Model
from fbpbench.training.outputs import answers, require_on_scale
from fbpbench.training.pipeline import Trained
from fbpbench.training.samples.augment import Augmentation, Augmented
from fbpbench.training.samples.training_set import split_seed


@dataclass(frozen=True)
class FinishedSplit:
    model: Model
    predictions: list[Answer]
    validation: dict[str, Answer]
    """The predictions for the validation images, by their public names."""
    record: SplitRecord
    backbone: BackboneRecord
    seen: set[bytes]
    """The signatures of the images that the augmenter added."""


def run_split(experiment: Experiment, fold: Fold, seed: int, checkpoint: Path) -> FinishedSplit:
    config, pipeline, part, test = (
        experiment.config,
        experiment.pipeline,
        fold.part,
        fold.split.test,
    )
    own_seed, began = split_seed(seed, fold.split.fold), time.monotonic()

    augmentation = Augmentation(config.augmenter, experiment.dataset, experiment.context)
    data = augmentation.apply(part, fold.plan, test, own_seed)

    outcome = pipeline.fit(data, fold.pretraining, own_seed, checkpoint)

    output, shares = pipeline.apply(outcome.model, [sample.image for sample in test], test)
    require_on_scale(output, part.task, part.scale, config.head.title)
    predictions = answers(output, part.task, part.scale.class_names)

    # Only now, with every plugin done, are the test labels read.
    truth = experiment.truth
    scores = truth.scores(experiment.config_record, fold.split.fold, predictions)
    if shares is not None and not truth.pooled:
        rated, scale = truth.split(fold.split.fold).test, truth.dataset.data.scale
        if found := score_distribution(shares.double().numpy(), part.scale, rated, scale):
            scores["distribution"] = found

    record = _record(experiment, fold, seed, data, outcome, scores, time.monotonic() - began)
    names = (experiment.dataset.public(sample.id) for sample in data.whole.validation_samples)
    validation = dict(zip(names, _validation_answers(outcome, part), strict=False))
    model = replace(outcome.model, paths=config.paths)
    return FinishedSplit(model, predictions, validation, record, outcome.backbone, data.signatures)


def _record(
    experiment: Experiment,
    fold: Fold,
    seed: int,
    data: Augmented,
    outcome: Trained,
    scores: Scores,
    seconds: float,
) -> SplitRecord:
    jobs, part = experiment.context.jobs, fold.part
    learnt = [outcome.data.samples[row] for row in outcome.rows.tolist()]
    real = [sample for sample in learnt if not sample.synthetic]
    added = [sample for sample in learnt if sample.synthetic]
    validation = _validation(outcome, data.whole.validation_samples, part)
    return {
        "seed": seed,
        "fold": fold.split.fold,
        "n_train": len(real),
        "n_held_out": len(part.samples) - len(real),
        "n_unused": fold.split.n_unused,
        "n_test": len(fold.split.test),
        "n_synthetic": len(added),
        "n_dropped": fold.split.n_dropped,
        **scores,
        "validation": validation,
        "validation_caveat": data.caveat if validation else None,
        "chosen": dict(outcome.model.fit.chosen),
        "class_counts": {"real": _counts(real, part), "synthetic": _counts(added, part)},
        "augmenter": {**data.details, "training": fold.generator and jobs.report(fold.generator)},
        "pretraining": {name: jobs.report(job) or {} for name, job in fold.pretraining.items()},
        "curve": outcome.curve,
        "seconds": round(seconds, 1),
        "hardware": experiment.context.hardware.record(),
    }


def _validation(outcome: Trained, held_out: Sequence[Sample], part: Part) -> Metrics | None:
    if outcome.validation is None:
        return None
    return Scorer(part.task, part.scale).metrics(_validation_answers(outcome, part), held_out)


def _validation_answers(outcome: Trained, part: Part) -> list[Answer]:
    if outcome.validation is None:
        return []
    return answers(outcome.validation, part.task, part.scale.class_names)


def _counts(samples: Sequence[Sample], part: Part) -> dict[str, int]:
    counts = Counter(sample.label for sample in samples)
    return {name: counts[label] for label, name in enumerate(part.scale.class_names)}
