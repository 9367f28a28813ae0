"""Lists what a run would do, without training, downloading or writing a result."""

from typing import NamedTuple

from fbpbench.config.train_options import LoopOptions
from fbpbench.runner.final import require_all_data
from fbpbench.runner.prepare import Experiment, Fold
from fbpbench.runner.stamp import code_stamp
from fbpbench.runner.writer import RunWriter
from fbpbench.training.encoders.features import count_cached, feature_folder
from fbpbench.training.model_files import FINAL, model_file
from fbpbench.training.services.jobs import KeyedJob


class Stage(NamedTuple):
    fold: int | None
    stage: str
    size: str
    status: str


def list_stages(experiment: Experiment, final: bool = False) -> list[Stage]:
    """Weights are not loaded, so a status holds as long as they have not changed."""
    config, n_seeds = experiment.config, len(experiment.seeds)
    reusable = list(RunWriter(experiment, code_stamp(experiment)).reusable())
    size = f"{len(experiment.dataset.data.samples):,} samples"
    listed = [Stage(None, f"read {config.dataset.name}", size, "checked")]
    unsearched = experiment.context.framing.unsearched
    if config.faces != "whole":
        size = f"{len(unsearched or experiment.images):,} images"
        listed.append(
            Stage(None, "find and align faces", size, "to do" if unsearched else "cached")
        )
    for fold in experiment.folds:
        number = fold.split.fold
        done = sum(
            any(model_file(version, number, seed).exists() for version in reusable)
            for seed in experiment.seeds
        )
        status = _status(done, n_seeds, "finished")
        listed += _backbone_stages(experiment, fold)
        if fold.generator:
            listed.append(_training(experiment, fold, fold.generator))
        if fold.plan.n_samples:
            size = f"{fold.plan.n_samples:,} images a seed"
            listed.append(Stage(number, f"augment by {config.augmenter.name}", size, status))
        size = f"{len(fold.part.samples):,} train, {len(fold.split.test):,} test, "
        size += "1 seed" if n_seeds == 1 else f"{n_seeds} seeds"
        if isinstance(config.train, LoopOptions):
            size += f", up to {config.train.epochs} epochs"
        stage = f"fit {config.head.name}"
        if config.request.tune == "full":
            stage += f" with {config.backbone.name}"
        listed.append(Stage(number, stage, size, status))
    if final:
        require_all_data(experiment)
        own = (version for version in reusable if experiment.id in version.parts)
        status = "finished" if any((version / FINAL).exists() for version in own) else "to do"
        listed.append(
            Stage(None, "fit the final model", f"{len(experiment.images):,} train", status)
        )
    if unsearched:  # nothing that is cached can have been made from faces that are not
        listed[1:] = [stage._replace(status="to do") for stage in listed[1:]]
    return listed


def _backbone_stages(experiment: Experiment, fold: Fold) -> list[Stage]:
    config, number, listed = experiment.config, fold.split.fold, []
    for backbone in config.backbone.members:
        if job := fold.pretraining.get(backbone.name):
            listed.append(_training(experiment, fold, job))
        if config.request.tune == "frozen" and (job or number == 1):
            framing = experiment.context.framing
            files = framing.every_view(experiment.images, backbone.plugin.framing)
            keys = [framing.pin(file).digest for file in files]
            cached = count_cached(feature_folder(backbone, job, experiment.context), keys)
            size, status = f"{len(keys):,} images", _status(cached, len(keys), "cached")
            stage = f"features of {backbone.name}"
            listed.append(Stage(number if job else None, stage, size, status))
    return listed


def _training(experiment: Experiment, fold: Fold, keyed: KeyedJob) -> Stage:
    size = f"{keyed.job.steps:,} steps on {len(keyed.job.images):,} images"
    status = experiment.context.jobs.status(keyed)
    return Stage(fold.split.fold, f"train the {keyed.job.name}", size, status)


def _status(done: int, total: int, word: str) -> str:
    if done == total:
        return word
    return f"{done:,} of {total:,} {word}" if done else "to do"
