"""A run's error in each subgroup, over the splits in which the subgroup was large enough."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean

from fbpbench.results.result import Result


@dataclass(frozen=True)
class Subgroup:
    attribute: str
    value: str
    n: int
    score: float
    """MAE, or accuracy."""
    bias: float
    """Predicted minus rated, in scores or in classes."""


def metric_of(result: Result) -> str:
    """MAE and accuracy can be averaged over splits exactly. Unlike a correlation, they do not
    fall just because a subgroup's ratings lie close together."""
    return "mae" if result.config["task"] == "regression" else "accuracy"


def pooled(result: Result) -> list[Subgroup]:
    entries = defaultdict(list)
    for split in result.splits:
        for attribute, values in split["subgroups"].items():
            for value, entry in values.items():
                entries[attribute, value].append(entry)
    found = []
    for key, parts in sorted(entries.items()):
        sizes = [int(part["n"] or 0) for part in parts]
        score, bias = (
            fmean([p[name] or 0 for p in parts], sizes) for name in (metric_of(result), "bias")
        )
        found.append(Subgroup(*key, sum(sizes) // result.config["seeds"], score, bias))
    return found


def worst(result: Result) -> Subgroup | None:
    sign = 1 if metric_of(result) == "mae" else -1
    return max(pooled(result), key=lambda group: sign * group.score, default=None)
