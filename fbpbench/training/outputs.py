"""Checks what a plugin returned, so that a fault is blamed on the plugin and not on the data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fbpbench.api import Scale, Task, UserError
from fbpbench.results.schema import Answer


def checked(output: object, shape: tuple[int | None, ...], who: str) -> Tensor:
    """The output as float32 on the CPU. None in `shape` stands for any length."""
    if not isinstance(output, Tensor):
        raise UserError(f"{who} returned a {type(output).__name__}, not a torch tensor.")
    fits = output.dim() == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, output.shape, strict=True)
    )
    if not fits or not output.numel():
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        message = f"{who} returned the shape {tuple(output.shape)}, not ({wanted})."
        if len(shape) == 1 and output.shape == (*shape, 1):
            message += " Scores have one dimension: end the module with nn.Flatten(0)."
        raise UserError(message)
    values = output.detach().float().cpu()
    if not torch.isfinite(values).all():
        raise UserError(f"{who} returned NaN or infinity.")
    return values


def answers(predictions: Tensor, task: Task, class_names: Sequence[str]) -> list[Answer]:
    """A head's predictions as scores or class names, exactly as predictions.csv will hold them."""
    if task == "regression":
        return [float(f"{score:.7g}") for score in predictions.tolist()]
    return [class_names[label] for label in predictions.argmax(1).tolist()]


def require_on_scale(predictions: Tensor, task: Task, scale: Scale, who: str) -> None:
    """Refuse scores that, on average, miss the rating scale by more than its whole width."""
    low, high = scale.score_range or (0, 0)
    beyond = (predictions - predictions.clamp(low, high)).abs().mean()
    if task == "regression" and 0 < high - low < beyond:
        raise UserError(
            f"{who} diverged: it predicts scores from {predictions.min():.3g} to "
            f"{predictions.max():.3g}, on a scale of {low:g} to {high:g}. "
            "If it is trained by gradient, lower train.lr."
        )


def prediction_shape(n_samples: int, task: Task, scale: Scale) -> tuple[int, ...]:
    return (n_samples,) if task == "regression" else (n_samples, len(scale.class_names))
