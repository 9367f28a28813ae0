"""The small, fixed pieces of a plugin's work that show whether it still behaves as it did.

Each uses a few dozen rows of the first training part and the seed 0, which no split has.
"""

from dataclasses import replace
from functools import partial
from uuid import uuid4

import torch
from torch import Tensor

from fbpbench.api import InnerSplit, Part, Shapes, UserError
from fbpbench.config.train_options import LoopOptions
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.hardware import Hardware
from fbpbench.runner.prepare import Experiment
from fbpbench.storage.provenance.behaviour import Behaviour, observe
from fbpbench.training.encoders.build import build_encoder
from fbpbench.training.encoders.probe import probe
from fbpbench.training.frozen import HeadFitter, with_parts
from fbpbench.training.loop.network import with_shapes
from fbpbench.training.samples.augment import extra_samples
from fbpbench.training.samples.crops import transformed
from fbpbench.training.samples.training_set import split_seed, training_set

_ROWS, _IMAGES, _SIDE = 48, 8, 16
_CPU = Hardware(torch.device("cpu"), "fp32")


def behaviour_of(kind: str, experiment: Experiment, shapes: Shapes) -> Behaviour:
    """`shapes` are those of the features that the backbones give.

    A plugin that cannot work with a few rows gets the whole part. If that fails too, nothing is
    known of it, and no stored work will match.
    """
    replay = {"backbone": _backbones, "augmenter": _augmenters, "head": _head}[kind]
    whole = experiment.folds[0].part

    def seeded(part: Part) -> Tensor:
        with _CPU.seeded("replay"):
            return replay(experiment, part, shapes)

    for part in (_few_rows(whole), whole):
        try:
            return observe(partial(seeded, part))
        except UserError:
            continue
    return Behaviour(uuid4().hex, [], repeats=True)


def _few_rows(part: Part) -> Part:
    """They run from the lowest label to the highest."""
    ordered = sorted(part.samples, key=lambda sample: (sample.label or 0, sample.score or 0))
    rows = torch.linspace(0, len(ordered) - 1, _ROWS).round().long().unique()
    return replace(part, samples=tuple(ordered[row] for row in rows))


def _backbones(experiment: Experiment, part: Part, shapes: Shapes) -> Tensor:
    """The probe has seen each backbone as it predicts. Here it is seen as it trains."""
    members = experiment.config.backbone.members
    encoders = ((build_encoder(b, None, 0, experiment.context), b.name) for b in members)
    return torch.cat([probe(*pair, training=True) for pair in encoders], 1)


def _augmenters(experiment: Experiment, part: Part, shapes: Shapes) -> Tensor:
    """The first samples that are added, and one batch as it is changed."""
    config, context = experiment.config, experiment.context.recording_into({}, quiet=True)
    seed = 0
    if experiment.folds[0].generator:  # a few rows would train another one
        part, seed = experiment.folds[0].part, split_seed(0, 1)
    with blaming(config.augmenter.title):
        config.augmenter.plugin.plan(part, context)
    added = extra_samples(config.augmenter, part, seed, context)
    data = training_set(part, added[:_IMAGES], experiment.dataset.groups, 0)
    samples, labels = data.samples[-2 * _IMAGES :], data.labels.map(lambda t: t[-2 * _IMAGES :])
    pixels = next(decoding.batches([[sample.image for sample in samples]], _SIDE, "box")) / 255
    for augmenter in config.augmenters.of_batches:
        pixels, labels = transformed(augmenter, pixels, labels)
    return torch.cat([pixels.flatten(), labels.target.flatten(), torch.tensor([len(added)])])


def _head(experiment: Experiment, part: Part, shapes: Shapes) -> Tensor:
    """Its predictions, once it has learnt from made-up features that say something of the label."""
    head, options = experiment.config.head, experiment.config.train
    data = training_set(part, (), experiment.dataset.groups, 0)
    labels, target = with_parts(data.labels, shapes), data.labels.target.float()
    width = sum(labels.widths)
    signal = (target - target.min()) / (target.max() - target.min() + 1e-9)
    noise = torch.rand(2, len(labels), width)
    known, new = noise + signal[:, None] * torch.rand(width)
    fitter, losses = HeadFitter(head, options, _CPU), list[float]()
    if isinstance(options, LoopOptions):
        # SGD, because Adam would turn the rounding of a tiny gradient into a whole step.
        gentle = LoopOptions(optimiser="sgd", lr=0.01 / width, epochs=options.epochs)
        rows = InnerSplit(torch.arange(len(labels)), torch.arange(0))
        with blaming(head.title):
            learner = HeadFitter(head, gentle, _CPU).learner(known, labels, rows, 0)
            for index in sorted({0, options.epochs // 2, options.epochs - 1}):
                losses += learner.step(index).values()
        fit = with_shapes(learner.fit(), shapes)
    else:
        fit, _ = fitter.fit(known, labels, data.inner, 0)
    outputs = [*fitter.apply(fit, new, part.task, part.scale), torch.tensor(losses)]
    return torch.cat([output.flatten() for output in outputs if output is not None])
