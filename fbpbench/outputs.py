"""Checks what a plugin returned, so that a fault is blamed on the plugin and not on the data."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from fbpbench.api import Part, Scale, Task, UserError


@contextmanager
def blaming(who: str) -> Iterator[None]:
    """Name the plugin whose code raises. Its author needs the traceback, so that is kept."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        trace = "".join(traceback.format_exception(error)).rstrip()
        raise PluginError(f"{who} failed: {type(error).__name__}: {error}\n\n{trace}") from error


class PluginError(UserError):
    pass


def checked(output: object, shape: tuple[int | None, ...], who: str) -> Tensor:
    """The output as float32 on the CPU. None in `shape` stands for any length."""
    if not isinstance(output, Tensor):
        raise UserError(f"{who} returned a {type(output).__name__}, not a tensor.")
    fits = output.dim() == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, output.shape, strict=True)
    )
    if not fits or not output.numel():
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise UserError(f"{who} returned the shape {tuple(output.shape)}, not ({wanted}).")
    values = output.detach().float().cpu()
    if not torch.isfinite(values).all():
        raise UserError(f"{who} returned NaN or infinity.")
    return values


def answers(output: object, count: int, part: Part, who: str) -> Sequence[float | str]:
    """A head's output as scores or class names, exactly as predictions.csv will hold them."""
    values = checked(output, prediction_shape(count, part.task, part.scale), who)
    if part.task == "regression":
        return [float(f"{score:.7g}") for score in values.tolist()]
    return [part.scale.class_names[label] for label in values.argmax(1).tolist()]


def prediction_shape(n_samples: int, task: Task, scale: Scale) -> tuple[int, ...]:
    return (n_samples,) if task == "regression" else (n_samples, len(scale.class_names))
