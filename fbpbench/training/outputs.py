"""Checks what a plugin returned, so that a fault is blamed on the plugin and not on the data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fbpbench.api import Scale, Task, TrainableHead, UserError
from fbpbench.results.schema import Answer


class Predicted(NamedTuple):
    values: Tensor
    """Scores (N,), or a number for each class (N, classes)."""
    distribution: Tensor | None
    """The share of each rating (N, ratings), if the head gives one."""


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


def checked_prediction(
    values: object, shares: object, count: int, task: Task, scale: Scale, who: str
) -> Predicted:
    values = checked(values, prediction_shape(count, task, scale), who)
    if shares is None:
        return Predicted(values, None)
    shares = checked(shares, (count, len(scale.ratings)), f"{who}, as its distribution,")
    if shares.min() < 0 or (shares.sum(1) - 1).abs().max() > 1e-3:
        raise UserError(f"{who} returned a distribution whose rows are not shares that add to 1.")
    return Predicted(values, shares)


def from_outputs(
    head: TrainableHead, outputs: Tensor, task: Task, scale: Scale, who: str
) -> Predicted:
    shares = head.distribution(outputs, scale)
    values = head.predict(outputs, task, scale)
    return checked_prediction(values, shares, len(outputs), task, scale, who)


def checked_terms(terms: object) -> dict[str, Tensor]:
    """A head's loss terms, with their sum under the name `loss`."""
    if not (isinstance(terms, Mapping) and terms):
        raise UserError("The head's terms must be a dictionary from names to losses.")
    for name, term in terms.items():
        if not (isinstance(term, Tensor) and term.numel() == 1):
            raise UserError(f"The head's {name} must be a tensor that holds one number.")
        if name == "step" or (name == "loss" and len(terms) > 1):
            raise UserError(
                f"The head has a loss term called {name!r}, as the harness has a curve."
            )
    first, *others = (term.reshape(()) for term in terms.values())
    return {"loss": sum(others, first)} | {
        n: t.reshape(()) for n, t in terms.items() if n != "loss"
    }


def checked_batches(batches: Sequence[object], count: int) -> list[Tensor]:
    """The batches that a head chose from `count` rows."""
    found = [torch.as_tensor(batch).cpu() for batch in batches]
    if not found or any(b.dim() != 1 or b.dtype != torch.int64 or len(b) < 2 for b in found):
        raise UserError("The head's batches must be a list of tensors of two or more row numbers.")
    rows = torch.cat(found)
    if rows.min() < 0 or rows.max() >= count:
        raise UserError(f"The head's batches name a row outside 0 to {count - 1}.")
    return found


def answers(predictions: Tensor, task: Task, class_names: Sequence[str]) -> list[Answer]:
    """A head's predictions as scores or class names, exactly as predictions.csv will hold them."""
    if task == "regression":
        return [float(f"{score:.7g}") for score in predictions.tolist()]
    return [class_names[label] for label in predictions.argmax(1).tolist()]


def in_classes(output: Tensor, own: Sequence[str], wanted: Sequence[str]) -> Tensor:
    """A model's numbers for its `own` classes, as numbers for the `wanted` ones. A class that it
    never saw in training comes just below its least likely one. Scores stay as they are."""
    if output.dim() == 1 or list(own) == list(wanted):
        return output
    floor = output.amin(1) - 1e-3
    return torch.stack([output[:, own.index(c)] if c in own else floor for c in wanted], 1)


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
