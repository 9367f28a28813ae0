"""`run --final`: one more model, fitted to all the data once the run's scores are fixed.

It has no test images, so nothing about it is scored, and result.json stays as it is.
"""

import shutil
from contextlib import suppress
from dataclasses import replace

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.data.splits.protocols import Split
from fbpbench.results.folder import locked_run
from fbpbench.results.result import Result
from fbpbench.results.schema import UNFINISHED
from fbpbench.runner.prepare import Experiment, plan_fold
from fbpbench.storage.files import digest
from fbpbench.training.finetune import pipeline_for
from fbpbench.training.model_files import FINAL, load_model, save_model
from fbpbench.training.samples.augment import Augmentation
from fbpbench.training.samples.inputs import supplied, together
from fbpbench.training.samples.training_set import split_seed

_FOLD = 0  # the folds that are tested count from 1


def require_all_data(experiment: Experiment) -> None:
    if experiment.config.request.train_fraction < 1:
        raise UserError("--final trains on all the data, so leave out --train-fraction.")


def fit_final(experiment: Experiment, result: Result) -> None:
    config, context, seed = experiment.config, experiment.context, split_seed(0, _FOLD)
    with locked_run(result.folder):
        file = result.relocated().folder / FINAL
        with suppress(UserError):
            load_model(file)
            return
        split, train = _everything(experiment), config.train
        progress.note(f"Fitting the final model to all {len(split.train):,} images.")
        if isinstance(train, FinetuneOptions) and train.patience:
            train = replace(train, refit=True)  # or the validation images would be left out
        fold = plan_fold(split, config, experiment.dataset, context)
        augmentation = Augmentation(config.augmenter, experiment.dataset, context)
        data = augmentation.apply(fold.part, fold.plan, (), seed)
        of_batches, task = config.augmenters.of_batches, config.request.task
        pipeline = pipeline_for(config.backbone, config.head, train, task, context, of_batches)
        work = result.folder / UNFINISHED / f"final-{digest(result.record['stamp'])[:8]}"
        trained = pipeline.fit(data, fold.pretraining, seed, work / FINAL.name)
        save_model(file, replace(trained.model, paths=config.paths), {"n_train": len(split.train)})
        with suppress(OSError):  # a frozen run has no checkpoints, and other work may be unfinished
            shutil.rmtree(work)
            work.parent.rmdir()


def _everything(experiment: Experiment) -> Split:
    """Every image that the run trained on or tested, with its labels."""
    truth, backbone = experiment.truth, experiment.config.backbone
    samples = [sample for sample in truth.dataset.data.samples if sample.id in truth.splits.folds]
    inputs = together([member.plugin.inputs() for member in backbone.members])
    split = supplied(Split(_FOLD, samples, (), 0), inputs, f"The backbone {backbone.name!r}")
    return replace(split, train=experiment.context.framing.samples(split.train))
