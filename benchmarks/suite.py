"""The suite's own training loops. Each returns a function that trains and counts its images."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch

from fbpbench.api import InnerSplit, Job, Part, Sample, Scale, Trainer
from fbpbench.config.plugins import choose_one
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.runner.command_context import CommandContext
from fbpbench.training.loop.learner import BatchInput, Learner
from fbpbench.training.loop.network import Network, RunningScaler
from fbpbench.training.loop.steps import take_steps
from fbpbench.training.samples.crops import Crops
from fbpbench.training.samples.training_set import training_set
from fbpbench_dit.backbone import Dit
from fbpbench_gan import networks, training
from fbpbench_gan.groups import Group


def _steps(trainer: Trainer, context: CommandContext, steps: int, images: int) -> Callable[[], int]:
    def work() -> int:
        take_steps(trainer, steps, label="", stage=0, hardware=context.hardware, checkpoint=None)
        return images

    return work


def tuning(files: Sequence[Path]) -> Callable[[], int]:
    settings = {"backbone.size": 64, "backbone.pretrained": False}
    run = resolve(Request(backbone="resnet18", head="linear", tune="full", set=settings))
    context, encoder = CommandContext("cpu", "auto"), run.backbone.members[0].plugin.build()
    part = Part([Sample(f.name, f, n % 5) for n, f in enumerate(files)], Scale(), "regression")
    labels = training_set(part, (), {file.name: file.name for file in files}, 0).labels
    crops = Crops(encoder, run.train, context.device)
    pixels = context.pixels(files, crops.loaded_size, "bicubic")

    def inputs(rows, own, training):
        return BatchInput(*crops.varied(pixels[rows], own))

    head = run.head.plugin
    parts = RunningScaler(512, len(files)), head.module(512, part.task, part.scale)
    network = Network(context.hardware.place(encoder.module), *parts)
    rows = InnerSplit(torch.arange(len(files)), torch.arange(0))
    learner = Learner(network, head, inputs, labels, rows, run.train, context.hardware)
    return _steps(learner, context, 1, len(files))


def denoising(files: Sequence[Path]) -> Callable[[], int]:
    """50 steps hold one check of the held-out loss, as they do in a run."""
    context = CommandContext("cpu", "auto")
    return _steps(Dit().job(files).start(context), context, 50, 50 * 32)


def adversarial(files: Sequence[Path]) -> Callable[[], int]:
    context = CommandContext("cpu", "auto")
    shape, schedule = (
        networks.Shape(64, 1024, 128, 128, 2, 5),
        training.Schedule(100, 16, 0.0025, 0.05),
    )
    trainer = training.Adversarial(
        shape, schedule, files, [n % 5 for n in range(len(files))], context
    )

    def work() -> int:
        for _ in range(5):
            trainer.step(1)  # an index at which no regulariser is due and p stays zero
        return 5 * 16

    return work


def paper(files: Sequence[Path]) -> Iterator[tuple[Job, Callable[[], int]]]:
    """The two papers' own jobs, on the best device. The work counts steps, and 16 of them hold the
    GAN's regularisers as often as a run does. ADA changes half of the images."""
    context = CommandContext("auto", "auto")
    dit = choose_one("backbone", "dit", "paper", {"backbone.corpus": "train"}).plugin
    gan = choose_one("augmenter", "omega", "paper", {"augmenter.source": "sample"}).plugin
    samples = [Sample(file.name, file) for file in files]
    for job in dit.job(files), gan.job([Group(str(n), samples[n::5]) for n in range(5)]):
        trainer = job.start(context)
        if isinstance(trainer, training.Adversarial):
            trainer.ada.p.fill_(0.5)
        yield job, _steps(trainer, context, 16, 16)
