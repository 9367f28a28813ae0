"""Features with a shape. A backbone's named parts travel side by side in one flat row, and heads
are told their names and shapes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from fbpbench.api import Shapes, UserError

Parts = Sequence[tuple[str, Sequence[int]]]
"""The name and the shape of each part that one backbone gives. A plain tensor has no name."""


def flatten_parts(module: nn.Module) -> None:
    """Make a module that returns a dictionary return one tensor. A wrapper would rename its
    weights, so this is a hook."""
    if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
        module.register_forward_hook(_flat)


def _flat(module: nn.Module, images: object, output: object) -> object:
    if not isinstance(output, Mapping):
        return output
    parts = list(output.values())
    if not parts or not all(isinstance(part, Tensor) and 2 <= part.dim() <= 4 for part in parts):
        raise UserError(
            "Each value of the dictionary that a backbone returns must be a tensor: vectors "
            "(N, D), tokens (N, T, D) or feature maps (N, C, H, W)."
        )
    return torch.cat([part.flatten(1).float() for part in parts], 1)


@contextmanager
def noting_parts(module: nn.Module) -> Iterator[list[tuple[str, list[int]]]]:
    """Yields a list that has the module's parts once it has run, if it gives a dictionary."""
    found: list[tuple[str, list[int]]] = []

    def note(module: nn.Module, images: object, output: object) -> None:
        if isinstance(output, Mapping):
            _flat(module, images, output)  # refuses what is no part
            found[:] = [(str(name), list(part.shape[1:])) for name, part in output.items()]

    scripted = isinstance(module, torch.jit.ScriptModule)
    with nullcontext() if scripted else module.register_forward_hook(note, prepend=True):
        yield found


def named_shapes(backbone: str, parts: Parts, n_views: int = 1) -> Shapes:
    """The parts as a head knows them."""
    views = ("whole", "aligned") if n_views == 2 else ("",)
    return {
        "/".join(filter(None, (backbone, view, name))): tuple(shape)
        for view in views
        for name, shape in parts
    }
