"""Scores predictions against labels. An undefined metric is None."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional import classification, regression

from fbpbench.api import Sample, Scale, Task

Metrics = dict[str, float | None]


def regression_metrics(predicted: Tensor, rated: Tensor) -> Metrics:
    predicted, rated = predicted.double(), rated.double()
    metrics: Metrics = {"pcc": None, "srcc": None}
    if predicted.min() < predicted.max() and rated.min() < rated.max():
        # Standardised, because torchmetrics gives NaN for a small variance, whatever the scale.
        x, y = ((values - values.mean()) / values.std() for values in (predicted, rated))
        metrics["pcc"] = _number(regression.pearson_corrcoef(x, y))
        metrics["srcc"] = _number(regression.spearman_corrcoef(x, y))
    metrics["mae"] = _number(regression.mean_absolute_error(predicted, rated))
    metrics["rmse"] = _number(regression.mean_squared_error(predicted, rated, squared=False))
    return metrics


def classification_metrics(predicted: Tensor, rated: Tensor, n_classes: int) -> Metrics:
    """Macro averages cover the classes that are rated or predicted at least once."""
    given = predicted, rated, max(n_classes, 2)
    precision = float(classification.multiclass_precision(*given, average="macro"))
    recall = float(classification.multiclass_recall(*given, average="macro"))
    return {
        "accuracy": _number(classification.multiclass_accuracy(*given, average="micro")),
        "macro_f1": _number(classification.multiclass_f1_score(*given, average="macro")),
        # FBP-GAN's Eq. 7: the harmonic mean of macro precision and macro recall.
        "macro_f1_pr": round(2 * precision * recall / (precision + recall or 1), 7),
    }


def overall(
    predictions: Sequence[float | str], samples: Sequence[Sample], task: Task, scale: Scale
) -> Metrics:
    return _measure(*_paired(predictions, samples, task, scale), task, scale)


def score(
    predictions: Sequence[float | str], test: Sequence[Sample], task: Task, scale: Scale
) -> dict[str, Any]:
    """A split's metrics, overall and by subgroup, from scores or class names."""
    predicted, rated = _paired(predictions, test, task, scale)
    scored: dict[str, Any] = {}
    if task == "classification":
        size = max(len(scale.class_names), 2)
        matrix = classification.multiclass_confusion_matrix(predicted, rated, size)
        scored["confusion"] = matrix.tolist()

    def measure(rows: list[int]) -> Metrics:
        return _measure(predicted[rows], rated[rows], task, scale)

    subgroups: dict[str, dict[str, Any]] = {}
    for attribute, value in sorted({pair for s in test for pair in s.subgroups.items()}):
        rows = [n for n, sample in enumerate(test) if sample.subgroups.get(attribute) == value]
        bias = float((predicted[rows] - rated[rows]).double().mean())
        entry = {"n": len(rows), **measure(rows), "bias": round(bias, 7)}
        subgroups.setdefault(attribute, {})[value] = entry
    return {"metrics": measure(list(range(len(test)))), "subgroups": subgroups, **scored}


def _paired(
    predictions: Sequence[float | str], samples: Sequence[Sample], task: Task, scale: Scale
) -> tuple[Tensor, Tensor]:
    if task == "regression":
        scores = [sample.score for sample in samples]
        return torch.tensor(predictions, dtype=torch.float64), torch.tensor(
            scores, dtype=torch.float64
        )
    labels = [scale.class_names.index(str(name)) for name in predictions]
    return torch.tensor(labels), torch.tensor([sample.label for sample in samples])


def _measure(predicted: Tensor, rated: Tensor, task: Task, scale: Scale) -> Metrics:
    if task == "regression":
        return regression_metrics(predicted, rated)
    return classification_metrics(predicted, rated, len(scale.class_names))


def _number(value: Tensor) -> float | None:
    return round(float(value), 7) if math.isfinite(value) else None
