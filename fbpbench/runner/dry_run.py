"""Lists what a run would do, without training, downloading or writing a result."""

from typing import NamedTuple

from fbpbench.api import Job
from fbpbench.config.train_options import LoopOptions
from fbpbench.results.read import RESULT
from fbpbench.runner.prepare import Experiment, Fold
from fbpbench.runner.writer import RunFolder
from fbpbench.training.backbones import Encoders
from fbpbench.training.features import count_cached


class Stage(NamedTuple):
    fold: int | None
    stage: str
    size: str
    status: str


def list_stages(experiment: Experiment) -> list[Stage]:
    """Weights are not loaded, so a status holds as long as they have not changed."""
    config, samples = experiment.config, experiment.loaded.data.samples
    backbones = [Encoders(member, experiment.context) for member in config.backbone.members]
    folder = RunFolder(experiment)
    current = all(folder.stamp().get(key) == value for key, value in experiment.sources.items())
    finished = current and (folder.path / RESULT).exists()

    def training(fold: Fold, job: Job) -> Stage:
        size = f"{job.steps:,} steps on {len(job.images):,} images"
        return Stage(fold.split.fold, f"train the {job.name}", size, experiment.context.status(job))

    def features(number: int | None, encoders: Encoders, fold: Fold) -> Stage:
        keys = [experiment.loaded.digests[s.id] for s in samples if s.id in experiment.splits.folds]
        cached = count_cached(encoders.feature_folder(fold.part.samples), keys)
        size, status = f"{len(keys):,} images", _status(cached, len(keys), "cached")
        return Stage(number, f"features of {encoders.backbone.name}", size, status)

    listed = [Stage(None, f"read {config.dataset.name}", f"{len(samples):,} samples", "checked")]
    for fold in experiment.folds:
        number = fold.split.fold
        done = sum(finished or (current and folder.has(number, s)) for s in experiment.seeds)
        status = _status(done, len(experiment.seeds), "finished")
        for encoders in backbones:
            if job := encoders.job(fold.part.samples):
                listed.append(training(fold, job))
            if config.request.tune == "frozen" and (job or number == 1):
                listed.append(features(number if job else None, encoders, fold))
        if fold.plan.job:
            listed.append(training(fold, fold.plan.job))
        if fold.plan.n_samples:
            size = f"{fold.plan.n_samples:,} images a seed"
            listed.append(Stage(number, f"augment by {config.augmenter.name}", size, status))
        size = f"{len(fold.part.samples):,} train, {len(fold.split.test):,} test"
        size += f", {len(experiment.seeds)} seed" + "s" * (len(experiment.seeds) > 1)
        if isinstance(config.train, LoopOptions):
            size += f", up to {config.train.epochs} epochs"
        what = config.head.name + f" with {config.backbone.name}" * (config.request.tune == "full")
        listed.append(Stage(number, f"fit {what}", size, status))
    return listed


def _status(done: int, total: int, word: str) -> str:
    return word if done == total else f"{done:,} of {total:,} {word}" if done else "to do"
