"""The hooks. A package implements them in a module named by its `fbpbench` entry point."""

from collections.abc import Sequence

import pluggy

from fbpbench.api.plugin import Entry

hookspec = pluggy.HookspecMarker("fbpbench")


@hookspec
def fbpbench_datasets() -> Sequence[Entry]:
    """Offer subclasses of `api.Dataset`."""
    return ()


@hookspec
def fbpbench_backbones() -> Sequence[Entry]:
    """Offer subclasses of `api.Backbone`."""
    return ()


@hookspec
def fbpbench_augmenters() -> Sequence[Entry]:
    """Offer subclasses of `api.Augmenter` or `api.BatchAugmenter`."""
    return ()


@hookspec
def fbpbench_heads() -> Sequence[Entry]:
    """Offer subclasses of `api.FittedHead` or `api.TrainableHead`."""
    return ()


@hookspec
def fbpbench_methods() -> Sequence[Entry]:
    """Offer `api.Method` objects, for `--method`."""
    return ()


@hookspec
def fbpbench_commands() -> Sequence[Entry]:
    """Offer click commands, which become subcommands of `fbpbench`."""
    return ()
