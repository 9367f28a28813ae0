"""Paired t-tests between runs. Pure arithmetic on the metrics in result files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev, variance
from typing import TYPE_CHECKING

from fbpbench.api import UserError
from fbpbench.results.schema import LOWER_IS_BETTER, training_size
from fbpbench.results.statistics.means import by_unit, unit

if TYPE_CHECKING:
    from fbpbench.results.result import Result

ALPHA = 0.05
OTHER_IMAGES = "the runs were made on different images with the same names"
TOO_FEW_IMAGES = "a test part has fewer than 10 images"
_NO_BLOCKS = "the test part is too small for 20 blocks of 10 images"
_NOT_UPGRADED = "a result of an earlier version needs fbpbench upgrade"
_OTHER_BLOCKS = "the runs disagree on which images show one person"
_UNDEFINED = "the metric is undefined for constant values"
_CONSTANT = "the differences do not vary"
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
    """The plain t-test over the `n` folds or seeds. One seed, or seeds that agree, have none."""
    p_corrected: float | None = None
    """The p that gives verdicts, since it covers the choice of images. Over folds it is Nadeau and
    Bengio's. On one split it is the jackknife's over blocks of test images, with the seeds'
    variance added."""
    interval: tuple[float, float] | None = None
    """95%, by the corrected variance where there is one."""
    why_not: str | None = None
    why_no_verdict: str | None = None
    """Why a comparison on one split has no `p_corrected`."""

    @property
    def favours_a(self) -> bool:
        return ((self.difference or 0) > 0) != (self.metric in LOWER_IS_BETTER)


def require_comparable(a: Sequence[str], b: Sequence[str]) -> None:
    """Each is a `Result.table`."""
    for what, ours, theirs in zip(("dataset", "task", "split"), a, b, strict=True):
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
        one, other = a.metrics[metric]["mean"], b.metrics[metric]["mean"]
        gap = None if one is None or other is None else one - other
        return Paired(metric, over, 0, gap, why_not=TOO_FEW_IMAGES)
    if ours is None or theirs is None:
        return Paired(metric, over, 0, why_not=_UNDEFINED)
    test = _t_test([ours[key] - theirs[key] for key in ours if key in theirs], a, metric)
    if over == "fold":
        return test
    if reason := _why_no_jackknife(a, b, metric):
        if test.why_not and reason == _NO_BLOCKS:  # or it would seem that more seeds could help
            test = replace(test, why_not=f"{test.why_not}, and {reason}")
        return replace(test, why_no_verdict=reason)
    blocks = _minus(_left_out(a, metric), _left_out(b, metric))
    if max(blocks) - min(blocks) < _ROUNDING and test.why_not:
        return replace(test, why_not=_CONSTANT, why_no_verdict=_CONSTANT)
    first, second = list(ours.values()), list(theirs.values())
    seeds = [_minus(first, second)] if len(first) == len(second) else [first, second]
    mean, (error, freedom) = fmean(first) - fmean(second), _jackknife(blocks, *seeds)
    p, span = _p_value(mean, error, freedom), _around(mean, error, freedom)
    return replace(test, difference=mean, p_corrected=p, interval=span, why_not=None)


def interval(result: Result, metric: str) -> tuple[float, float] | None:
    """95%, for one run's mean. On one split without blocks, it covers only the seeds."""
    if stored := result.record.get("intervals", {}).get(metric):
        return stored[0], stored[1]
    values = list((by_unit(result.splits, metric) or {}).values())
    if blocks := _left_out(result, metric):
        error, freedom = _jackknife(blocks, values)
        return _around(fmean(values), error, freedom)
    if len(values) < 2:
        return None
    return _around(fmean(values), _error(values, result), len(values) - 1)


def interval_over_images(result: Result, metric: str) -> tuple[float, float] | None:
    """That interval, if it covers the choice of test images."""
    covers = result.n_folds > 1 or result.record.get("blocks") or result.record.get("intervals")
    return interval(result, metric) if covers else None


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = min(1, max(floor, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _t_test(differences: Sequence[float], a: Result, metric: str) -> Paired:
    over, count, mean = unit(a.splits), len(differences), fmean(differences)
    if count < 2:
        return Paired(metric, over, count, mean, why_not="one seed")
    if max(differences) - min(differences) < _ROUNDING:
        return Paired(metric, over, count, mean, why_not=_CONSTANT)
    plain, corrected = stdev(differences) / math.sqrt(count), _error(differences, a)
    p, span = _p_value(mean, plain, count - 1), _around(mean, corrected, count - 1)
    p_corrected = _p_value(mean, corrected, count - 1) if over == "fold" else None
    return Paired(metric, over, count, mean, mean / plain, p, p_corrected, span)


def _left_out(result: Result, metric: str) -> list[float]:
    blocks = result.record.get("blocks")
    return blocks["left_out"].get(metric, []) if blocks else []


def _why_no_jackknife(a: Result, b: Result, metric: str) -> str | None:
    ours, theirs = a.record.get("blocks"), b.record.get("blocks")
    if not (ours and theirs):
        known_small = any(run.record.get("blocks", True) is None for run in (a, b))
        return _NO_BLOCKS if known_small or a.splits[0]["n_test"] < 200 else _NOT_UPGRADED
    first, second = _left_out(a, metric), _left_out(b, metric)
    if not (first and second):
        stored = all(metric in run.record["metrics"] for run in (a, b))
        return _UNDEFINED if stored else _NOT_UPGRADED
    return _OTHER_BLOCKS if ours["deal"] != theirs["deal"] or len(first) != len(second) else None


def _jackknife(left_out: Sequence[float], *seeds: Sequence[float]) -> tuple[float, float]:
    """The standard error over blocks and seeds, and Satterthwaite's degrees of freedom.

    The first part is the variance of the mean of the jackknife's pseudo-values.
    """
    count = len(left_out)
    parts = [(variance(left_out) * (count - 1) ** 2 / count, count - 1)]
    parts += [(variance(each) / len(each), len(each) - 1) for each in seeds if len(each) > 1]
    if not (total := sum(part for part, _ in parts)):
        return 0.0, count - 1
    return math.sqrt(total), total**2 / sum(part**2 / freedom for part, freedom in parts)


def _minus(first: Sequence[float], second: Sequence[float]) -> list[float]:
    return [x - y for x, y in zip(first, second, strict=True)]


def _error(values: Sequence[float], result: Result) -> float:
    """The standard error of the mean. Folds share training images, which adds n_test / n_train."""
    factor = 1 / len(values)
    if unit(result.splits) == "fold":
        factor += sum(s["n_test"] for s in result.splits) / sum(map(training_size, result.splits))
    return stdev(values) * math.sqrt(factor)


def _p_value(mean: float, error: float, freedom: float) -> float:
    from scipy.special import stdtr  # slow to import

    return float(2 * stdtr(freedom, -abs(mean) / error))


def _around(mean: float, error: float, freedom: float) -> tuple[float, float]:
    from scipy.special import stdtrit

    half = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    return mean - half, mean + half
