"""Checks what a plugin returned, so that a fault is blamed on the plugin and not on the data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fbpbench.api import Part, Scale, Task, UserError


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
