"""Means and deviations over a run's splits."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from fbpbench.results.schema import Spread, Summary

Splits = Sequence[Mapping[str, Any]]
"""Each has a `seed`, a `fold` and metrics."""


def unit(splits: Splits) -> Literal["fold", "seed"]:
    """What means, deviations and tests run over: the folds, or on one fixed split the seeds."""
    return "fold" if len({split["fold"] for split in splits}) > 1 else "seed"


def by_unit(splits: Splits, metric: str, of: str = "metrics") -> dict[int, float] | None:
    """A metric for each fold (averaged over seeds) or seed. None if it is ever undefined."""
    values, key = defaultdict(list), unit(splits)
    for split in splits:
        if split[of][metric] is None:
            return None
        values[split[key]].append(split[of][metric])
    return {number: statistics.fmean(found) for number, found in sorted(values.items())}


def summarise(splits: Splits, of: str = "metrics") -> Summary:
    summary = {}
    for metric in splits[0][of]:
        values = list((by_unit(splits, metric, of) or {}).values())
        summary[metric] = Spread(
            mean=round(statistics.fmean(values), 7) if values else None,
            std=round(statistics.stdev(values), 7) if len(values) > 1 else None,
        )
    return summary


def summarise_validation(splits: Splits) -> Summary | None:
    """None if the run held no images out for validation."""
    if any(split["validation"] is None for split in splits):
        return None
    return summarise(splits, "validation")
