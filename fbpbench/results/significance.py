"""Paired t-tests between runs. Pure arithmetic on the metrics in result files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy import stats

from fbpbench.api import UserError
from fbpbench.results.means import by_unit, unit
from fbpbench.results.result import Result, training_size
from fbpbench.results.schema import LOWER_IS_BETTER

ALPHA = 0.05
OTHER_IMAGES = "the runs were made on different images with the same names"
TOO_FEW_IMAGES = "a test part has fewer than 10 images"
_ROUNDING = 5e-7  # metrics are stored to seven decimals, so smaller spreads are not real


@dataclass(frozen=True)
class Paired:
    """A minus B. Where there is no test, `why_not` says so and the statistics are None."""

    metric: str
    unit: str
    n: int
    difference: float | None = None
    t: float | None = None
    p: float | None = None
    p_corrected: float | None = None
    """Nadeau and Bengio's, for folds. On one fixed split there is none."""
    interval: tuple[float, float] | None = None
    """95%, by the corrected variance where there is one."""
    why_not: str | None = None

    @property
    def favours_a(self) -> bool:
        return ((self.difference or 0) > 0) != (self.metric in LOWER_IS_BETTER)


def require_comparable(a: Result, b: Result) -> None:
    for what, ours, theirs in zip(("dataset", "task", "split"), a.table, b.table, strict=True):
        if ours != theirs:
            cause = "image names, labels or splits" if what == "split" else f"{what}s"
            raise UserError(
                f"These runs cannot be compared: their {cause} differ ({ours} and {theirs})."
            )


def paired(a: Result, b: Result, metric: str) -> Paired:
    over, ours, theirs = unit(a.splits), by_unit(a.splits, metric), by_unit(b.splits, metric)
    if not a.same_images(b):
        return Paired(metric, over, 0, why_not=OTHER_IMAGES)
    if a.record.get("pooled") or b.record.get("pooled"):
        return Paired(metric, over, 0, why_not=TOO_FEW_IMAGES)
    if ours is None or theirs is None:
        return Paired(metric, over, 0, why_not="the metric is undefined for constant values")
    differences = [ours[key] - theirs[key] for key in ours if key in theirs]
    count, mean = len(differences), fmean(differences)
    if count < 2:
        return Paired(metric, over, count, mean, why_not="one seed")
    if max(differences) - min(differences) < _ROUNDING:
        return Paired(metric, over, count, mean, why_not="the differences do not vary")

    def p_value(error: float) -> float:
        return float(2 * stats.t.sf(abs(mean) / error, count - 1))

    plain, corrected = stdev(differences) / math.sqrt(count), _error(differences, a)
    p_corrected = p_value(corrected) if over == "fold" else None
    span = _interval(differences, a)
    return Paired(metric, over, count, mean, mean / plain, p_value(plain), p_corrected, span)


def interval(result: Result, metric: str) -> tuple[float, float] | None:
    """95%, for one run's mean."""
    values = list((by_unit(result.splits, metric) or {}).values())
    return _interval(values, result) if len(values) > 1 else None


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = min(1, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _error(values: Sequence[float], result: Result) -> float:
    """The standard error of the mean. Folds share training images, which adds n_test / n_train."""
    factor = 1 / len(values)
    if unit(result.splits) == "fold":
        factor += sum(s["n_test"] for s in result.splits) / sum(map(training_size, result.splits))
    return stdev(values) * math.sqrt(factor)


def _interval(values: Sequence[float], result: Result) -> tuple[float, float]:
    half = float(stats.t.ppf(1 - ALPHA / 2, len(values) - 1)) * _error(values, result)
    return fmean(values) - half, fmean(values) + half
