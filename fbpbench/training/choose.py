"""Picks the way to train a method. Running, predicting and evaluating all use this one choice."""

from collections.abc import Sequence

from fbpbench.api import BatchAugmenter, Head, Task
from fbpbench.config.plugins import Backbones, ConfiguredPlugin
from fbpbench.config.train_options import FinetuneOptions, TrainOptions
from fbpbench.training.context import RunContext
from fbpbench.training.finetune import Finetuned
from fbpbench.training.frozen import Frozen
from fbpbench.training.method import Method


def method_for(
    backbones: Backbones,
    head: ConfiguredPlugin[Head],
    options: TrainOptions,
    task: Task,
    context: RunContext,
    augmenters: Sequence[ConfiguredPlugin[BatchAugmenter]] = (),
) -> Method:
    if isinstance(options, FinetuneOptions):
        return Finetuned(backbones, head, options, task, context, augmenters)
    return Frozen(backbones, head, options, task, context)
