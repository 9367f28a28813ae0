"""Works out a run's stamp: all that can change its numbers, beyond the options and the data."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import PIL
import torch

from fbpbench import progress
from fbpbench.config.resolve import Config
from fbpbench.runner.prepare import Experiment
from fbpbench.runner.replay import behaviour_of
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import Code, code_digest
from fbpbench.storage.provenance.stamp import Stamp
from fbpbench.training.encoders.layers import arrange
from fbpbench.training.frozen import shapes_of
from fbpbench.training.samples.crops import Crops
from fbpbench.training.services.jobs import KeyedJob

_COMPUTING = ("api", "config", "data", "results", "runner", "storage", "training")


def code_stamp(experiment: Experiment) -> Stamp:
    """The part of the stamp that needs no weights. It refuses code that has been edited since
    Python loaded it."""
    config, context, folds = experiment.config, experiment.context, experiment.folds
    for plugin in config.plugins:  # what the dataset gave is in the id, so its hash is not needed
        plugin.code().require_current()
    code = {kind: [each.digest for each in found] for kind, found in _code(config).items()}
    pretraining = (job for fold in folds for job in fold.pretraining.values())
    generators = (fold.generator for fold in folds if fold.generator)
    external = (
        [auxiliary.digest for auxiliary in context.external.auxiliaries.values()],
        [corpus.digests for corpus in context.external.corpora.values()],
    )
    libraries: list[object] = [np, PIL, torch]
    if config.request.tune == "full":
        libraries += [Crops, arrange] if getattr(config.train, "lora", 0) else [Crops]
    hashes = {
        "harness": digest(_harness(), code_digest(*libraries)),
        "backbone": digest(code["backbone"], _keys(pretraining)),
        "augmenter": digest(code["augmenter"], _keys(generators)),
        "head": digest(code["head"]),
        "auxiliary": digest(external),
    }
    if config.faces != "whole":
        hashes["faces"] = digest(experiment.view_digests)
    stamp = {name: value[:16] for name, value in hashes.items()}
    return stamp | {"hardware": " ".join(context.hardware.key)}


def full_stamp(experiment: Experiment) -> Stamp:
    """This loads the backbones, to hash their weights and to probe them. It also replays each
    plugin that is not built in, and stamps that as `own head` or the like."""
    config, stamp = experiment.config, dict(code_stamp(experiment))
    starts = experiment.pipeline.starting_points(experiment.folds[0].pretraining)
    stamp["weights"] = digest([start.weights for start in starts])[:16]
    stamp["probe"] = [value for start in starts for value in start.sketch]
    shapes = shapes_of(experiment.pipeline, [start.parts for start in starts])
    for kind, code in _code(config).items():
        if all(each.is_built_in for each in code):
            continue
        own = [each.without_libraries for each in code]
        if kind != "backbone" or config.request.tune == "full":
            behaviour = behaviour_of(kind, experiment, shapes)
            stamp[f"the {kind}'s output"] = behaviour.sketch
            own.append(behaviour.key)
            if not behaviour.repeats:
                progress.note(
                    f"The {kind} gives other numbers each time for one seed, so its stored work "
                    "cannot be checked or used again. Draw its random numbers from the seed."
                )
        stamp[f"own {kind}"] = digest(own)[:16]
    return stamp


@cache
def _harness() -> str:
    """A hash of every part of fbpbench that a run passes through."""
    home = Path(__file__).parents[1]
    inside = (file for package in _COMPUTING for file in (home / package).rglob("*.py"))
    return digest([file.read_text("utf-8") for file in sorted([*home.glob("*.py"), *inside])])


def _code(config: Config) -> dict[str, list[Code]]:
    return {
        "backbone": [member.code() for member in config.backbone.members],
        "augmenter": [member.code() for member in config.augmenters.members],
        "head": [config.head.code()],
    }


def _keys(jobs: Iterable[KeyedJob]) -> list[str]:
    return [job.key for job in jobs]
