"""Works out a run's stamp: all that can change its numbers, beyond the options and the data."""

from collections.abc import Iterable
from pathlib import Path

from fbpbench.api import Plugin
from fbpbench.data.blocks import deal_blocks
from fbpbench.data.splits import thinned, training_part
from fbpbench.results.scoring import Scorer
from fbpbench.runner.prepare import Experiment
from fbpbench.runner.split import run_split
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import Reach
from fbpbench.storage.provenance.data_files import named_files
from fbpbench.storage.provenance.stamp import Stamp
from fbpbench.training.jobs import KeyedJob


def code_stamp(experiment: Experiment) -> Stamp:
    """The part of the stamp that needs no weights. It refuses code that has been edited since
    Python loaded it."""
    config, context, folds = experiment.config, experiment.context, experiment.folds
    _current(type(config.dataset.plugin))  # what it gave is in the id, so its code is not needed
    augmenters = [_of_plugin(member.plugin) for member in config.augmenters.members]
    harness = experiment.method, config.train, context, context.hardware
    backbones = [_of_plugin(member.plugin) for member in config.backbone.members]
    pretraining = (job for fold in folds for job in fold.pretraining.values())
    generators = (fold.generator for fold in folds if fold.generator)
    external = (
        [auxiliary.digest for auxiliary in context.external.auxiliaries.values()],
        [corpus.digests for corpus in context.external.corpora.values()],
    )
    hashes = {
        "harness": _current(
            run_split, thinned, training_part, Scorer, deal_blocks, *map(type, harness)
        ),
        "backbone": digest(backbones, _keys(pretraining)),
        "augmenter": digest(*augmenters, _keys(generators)),
        "head": _of_plugin(config.head.plugin),
        "auxiliary": digest(external),
    }
    if config.faces != "whole":
        hashes["faces"] = digest(experiment.view_digests)
    stamp = {name: value[:16] for name, value in hashes.items()}
    return stamp | {"hardware": " ".join(context.hardware.key)}


def full_stamp(experiment: Experiment) -> Stamp:
    """This loads the backbones, to hash their weights and to probe them."""
    code = code_stamp(experiment)
    starts = experiment.method.starting_points(experiment.folds[0].pretraining)
    return {
        **code,
        "weights": digest([start.weights for start in starts])[:16],
        "probe": [value for start in starts for value in start.sketch],
    }


def _of_plugin(plugin: Plugin) -> str:
    """An option that is text may name a file, whose content the run's id does not cover."""
    texts = [value for value in vars(plugin).values() if isinstance(value, str)]
    return digest(_current(type(plugin)), list(named_files(texts, [Path()], notes=True).values()))


def _current(*roots: object) -> str:
    reach = Reach(roots)
    reach.require_current()
    return reach.digest


def _keys(jobs: Iterable[KeyedJob]) -> list[str]:
    return [job.key for job in jobs]
