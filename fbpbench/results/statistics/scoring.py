"""Scores predictions against labels, and decides which scores a result holds.

A score of fewer than `MIN_IMAGES` test images is mostly noise, and is left out. That floor does not
keep labels private: each exact score of known predictions is an equation in the labels.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fbpbench.api import Sample, Scale, Task
from fbpbench.results.schema import (
    METRICS,
    Answer,
    Blocks,
    ConfigRecord,
    Metrics,
    Scores,
    Summary,
    WithoutCopies,
)
from fbpbench.results.statistics.means import summarise
from fbpbench.results.statistics.metrics import Array, weighted
from fbpbench.storage.files import digest

MIN_IMAGES = 10
_CORRELATIONS = ("pcc", "srcc")

Rows = frozenset[int]


@dataclass(frozen=True)
class Scorer:
    task: Task
    scale: Scale
    min_correlated: int = MIN_IMAGES
    """A correlation of fewer images than this means nothing, and is left undefined."""
    correlations_only: bool = False
    """Errors mean nothing where the predictions are on another scale than the labels."""

    @classmethod
    def of(cls, config: ConfigRecord, scale: Scale) -> "Scorer":
        return cls(config["task"], scale, correlations_only=config.get("correlations_only", False))

    @property
    def names(self) -> Sequence[str]:
        """The metrics that apply."""
        return _CORRELATIONS if self.correlations_only else tuple(METRICS[self.task])

    def numbers(self, answers: Sequence[Answer], samples: Sequence[Sample]) -> tuple[Array, Array]:
        """The predicted and the rated values. A class is given as its number."""
        if self.task == "regression":
            return np.array(answers, float), np.array([s.score for s in samples], float)
        predicted = [self.scale.class_names.index(str(name)) for name in answers]
        return np.array(predicted, float), np.array([s.label for s in samples], float)

    def metrics(self, answers: Sequence[Answer], samples: Sequence[Sample]) -> Metrics:
        return self._measure(*self.numbers(answers, samples))

    def split(self, answers: Sequence[Answer], test: Sequence[Sample], pooled: bool) -> Scores:
        """What a result holds of one split. In a pooled result, that is nothing."""
        if pooled:
            return Scores(metrics=dict.fromkeys(METRICS[self.task]), subgroups={})
        if self.correlations_only:
            return Scores(metrics=self.metrics(answers, test), subgroups={})
        groups = self.subgroups(answers, test, large_enough(subgroup_rows(test)))
        scores = Scores(metrics=self.metrics(answers, test), subgroups=groups)
        if self.task == "classification":
            predicted, rated = (values.astype(int) for values in self.numbers(answers, test))
            size = max(len(self.scale.class_names), 2)
            counts = np.bincount(rated * size + predicted, minlength=size * size)
            scores["confusion"] = counts.reshape(size, size).tolist()
        return scores

    def subgroups(
        self,
        answers: Sequence[Answer],
        test: Sequence[Sample],
        groups: Mapping[tuple[str, str], Rows],
    ) -> dict[str, dict[str, Metrics]]:
        found: dict[str, dict[str, Metrics]] = {}
        numbers = self.numbers(answers, test)
        for (attribute, value), rows in sorted(groups.items()):
            predicted, rated = (values[sorted(rows)] for values in numbers)
            bias = round(float((predicted - rated).mean()), 7)
            entry = {"n": len(rows), **self._measure(predicted, rated), "bias": bias}
            found.setdefault(attribute, {})[value] = entry
        return found

    def pooled(
        self, answers: Mapping[tuple[int, int], Sequence[Answer]], tests: Sequence[Sequence[Sample]]
    ) -> Summary:
        """The metrics of all the folds' predictions together, averaged over the seeds. `answers`
        are by seed and fold, and `tests` has each fold's test samples."""
        samples, by_seed = [sample for test in tests for sample in test], []
        for seed in sorted({seed for seed, _ in answers}):
            folds = [answers[seed, fold] for fold in range(1, len(tests) + 1)]
            metrics = self.metrics([answer for fold in folds for answer in fold], samples)
            if len(samples) < MIN_IMAGES:
                metrics = dict.fromkeys(metrics)
            elif all(len(set(fold)) == 1 for fold in folds):  # only the folds' means would differ
                metrics |= {name: None for name in _CORRELATIONS if name in metrics}
            by_seed.append({"seed": seed, "fold": 1, "metrics": metrics})
        return {name: {**spread, "std": None} for name, spread in summarise(by_seed).items()}

    def blocks(
        self,
        answers: Mapping[tuple[int, int], Sequence[Answer]],
        test: Sequence[Sample],
        dealt: Sequence[int] | None,
    ) -> Blocks | None:
        """The metrics with each block left out. `dealt` has the block of each test sample."""
        if dealt is None or np.bincount(dealt).min() < MIN_IMAGES:
            return None
        kept = np.unique(dealt)[:, None] != np.array(dealt)
        weights, left_out = kept / kept.sum(1, keepdims=True), {}
        seeds = [self.numbers(found, test) for found in answers.values()]
        for name in self.names:
            values = np.mean([weighted(name, *seed, weights) for seed in seeds], 0)
            if np.isfinite(values).all():
                left_out[name] = values.round(7).tolist()
        return Blocks(deal=digest(dealt)[:16], left_out=left_out)

    def without_copies(
        self,
        answers: Mapping[tuple[int, int], Sequence[Answer]],
        tests: Sequence[Sequence[Sample]],
        copied: Collection[str],
    ) -> WithoutCopies | None:
        """The metrics without the `copied` test images. Only the mean over the folds is given,
        since one fold may have very few of those."""
        kept = [[row for row, s in enumerate(test) if s.id not in copied] for test in tests]
        if min(len(copied), *map(len, kept)) < MIN_IMAGES:
            return None
        splits = []
        for (seed, fold), found in answers.items():
            rows, test = kept[fold - 1], tests[fold - 1]
            metrics = self.metrics([found[row] for row in rows], [test[row] for row in rows])
            splits.append({"seed": seed, "fold": fold, "metrics": metrics})
        means = {name: spread["mean"] for name, spread in summarise(splits).items()}
        return WithoutCopies(n_left_out=len(copied), metrics=means)

    def _measure(self, predicted: Array, rated: Array) -> Metrics:
        equal = np.full((1, len(rated)), 1 / len(rated))
        found: Metrics = dict.fromkeys(METRICS[self.task])
        for name in self.names:
            value = float(weighted(name, predicted, rated, equal)[0])
            too_few = name in _CORRELATIONS and len(rated) < self.min_correlated
            found[name] = None if too_few or not np.isfinite(value) else round(value, 7)
        return found


def needs_pooling(tests: Sequence[Sequence[Sample]]) -> bool:
    return any(len(test) < MIN_IMAGES for test in tests)


def subgroup_rows(test: Sequence[Sample]) -> dict[tuple[str, str], Rows]:
    """The rows of each subgroup, by attribute and value."""
    rows: dict[tuple[str, str], set[int]] = {}
    for row, sample in enumerate(test):
        for pair in sample.subgroups.items():
            rows.setdefault(pair, set()).add(row)
    return {pair: frozenset(found) for pair, found in rows.items()}


def large_enough(groups: Mapping[tuple[str, str], Rows]) -> dict[tuple[str, str], Rows]:
    """The subgroups that are stored or shown."""
    return {key: rows for key, rows in groups.items() if len(rows) >= MIN_IMAGES}
