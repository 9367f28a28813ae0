"""Runs an experiment's splits, and returns its result."""

import time
from collections.abc import Mapping
from typing import Any

from fbpbench import progress
from fbpbench.config.registry import PLUGIN_KINDS
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.results.folder import locked_run
from fbpbench.results.read import load
from fbpbench.results.result import Result
from fbpbench.runner.prepare import Experiment, prepare
from fbpbench.runner.split import run_split
from fbpbench.runner.stamp import full_stamp
from fbpbench.runner.writer import RunWriter
from fbpbench.storage.cache import using_cache
from fbpbench.storage.provenance.stamp import Stamp


def run(**options: Any) -> Result:
    """Run a method and return its result. The options are those of `fbpbench run`:

    >>> run(backbone="dit", augmenter="omega", set={"backbone.steps": 100})

    A plugin object can stand for a plugin's name, a torch module for a backbone, and a DataFrame
    with the columns `image` and `score` for a dataset:

    >>> run(dataset=ratings, backbone=network, head=MyHead(hidden=64))

    A mistake in the options or the data raises `fbpbench.api.UserError`.
    """
    with using_cache():
        experiment = prepare(resolve(Request.of(options)))
        result = execute(experiment, full_stamp(experiment))
    return load(result, **_objects(options, experiment))


def execute(experiment: Experiment, stamp: Stamp) -> Result:
    writer = RunWriter(experiment, stamp)
    with locked_run(writer.run):
        if result := writer.earlier_result():
            return result
        left, began = writer.begin(), time.monotonic()
        total = len(experiment.folds) * len(experiment.seeds)
        if len(left) < total:
            progress.note(
                f"Resuming: {total - len(left)} of {total} splits are taken from earlier work."
            )
        if left:
            progress.note(str(experiment.context.hardware))
            _warm_up(experiment)  # first, so that it does not count in the splits' pace
        with progress.bar("Splits", total, total - len(left)) as advance:
            for fold, seed in left:
                checkpoint = writer.checkpoint(fold.split.fold, seed)
                writer.save(run_split(experiment, fold, seed, checkpoint, began))
                began = time.monotonic()
                advance(1)
        return writer.finish()


def _warm_up(experiment: Experiment) -> None:
    first, *others = (fold.pretraining for fold in experiment.folds)
    shared = {
        name: job
        for name, job in first.items()
        if all(name in other and other[name].key == job.key for other in others)
    }
    experiment.pipeline.warm_up(experiment.images, shared)


def _objects(options: Mapping[str, Any], experiment: Experiment) -> dict[str, Any]:
    """What the user gave as Python objects, by kind of plugin."""
    objects = {k: v for k, v in options.items() if k in PLUGIN_KINDS and not isinstance(v, str)}
    if "dataset" in objects and experiment.config.dataset.found.versions:
        del objects["dataset"]  # an installed plugin, or a DataFrame, which `folder` has read
    return objects
