"""Compares two runs on one metric."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fbpbench.analysis.ground_truth import Labelled, optional_ground_truth
from fbpbench.data.record import GroundTruth
from fbpbench.errors import unknown
from fbpbench.results import wording
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import PREDICTIONS
from fbpbench.results.statistics.bootstrap import Bootstrap, TestPart, bootstrap
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.results.statistics.significance import (
    ALPHA,
    OTHER_IMAGES,
    TOO_FEW_IMAGES,
    Paired,
    paired,
    require_comparable,
)
from fbpbench.storage.cache import using_cache


@dataclass(frozen=True, repr=False)
class Comparison:
    """Run A against run B. `test` is the paired t-test of A minus B."""

    a: Result
    b: Result
    test: Paired
    bootstrap: Bootstrap | None

    @property
    def difference(self) -> float | None:
        return self.test.difference

    @property
    def deciding_p(self) -> float | None:
        """The corrected p. Where one split has none, the bootstrap covers the test set too."""
        if self.test.p_corrected is not None or self.test.unit == "fold":
            return self.test.p_corrected
        return self.bootstrap.p if self.bootstrap else None

    @property
    def winner(self) -> str | None:
        if self.deciding_p is None or self.deciding_p >= ALPHA:
            return None
        return "A" if self.test.favours_a else "B"

    @property
    def verdict(self) -> str:
        by = "the corrected t-test" if self.test.unit == "fold" else "the jackknife"
        if self.test.p_corrected is None:
            by = "the bootstrap"
        if self.deciding_p is not None:
            outcome = f"{self.winner} is better" if self.winner else "A and B are not distinguished"
            return f"{outcome} at the 5% level, by {by}."
        if self.test.why_not in (OTHER_IMAGES, TOO_FEW_IMAGES):
            return f"Neither is called better, because {self.test.why_not}."
        if self.bootstrap or self.test.why_no_verdict in (None, self.test.why_not):
            return "No test applies, so neither is called better."
        return (
            f"Neither is called better, because {self.test.why_no_verdict}, and a test over seeds "
            "ignores the luck of the test set. Give --data-dir for a bootstrap that covers it."
        )

    def record(self) -> dict[str, Any]:
        resampled = asdict(self.bootstrap) if self.bootstrap else None
        outcome = {"bootstrap": resampled, "winner": self.winner, "verdict": self.verdict}
        return {"a": self.a.id, "b": self.b.id, **asdict(self.test), **outcome}

    def __repr__(self) -> str:
        test, resampled = self.test, self.bootstrap
        lines = [
            f"{letter}: {wording.label(run)}; {wording.setting(run)}\n"
            f"   {run.headings[test.metric]} {wording.mean_and_sd(run, test.metric)}"
            for letter, run in (("A", self.a), ("B", self.b))
        ]
        lines += ["", f"A − B: {wording.signed(test.difference)}"]
        if test.why_not:
            lines.append(f"No t-test: {test.why_not}.")
        else:
            if test.p is not None:
                plain = f"t {test.t:.2f}, p {wording.p_value(test.p)}"
                lines.append(f"Paired t-test over {test.n} {test.unit}s: {plain}")
            if test.p_corrected is not None:
                name = "Corrected (Nadeau–Bengio)"
                if test.unit == "seed":
                    name = "Jackknife over test images, with the seeds' variance"
                lines.append(f"{name}: p {wording.p_value(test.p_corrected)}")
            lines[-1] += f", 95% interval {wording.span(test.interval)}"
            if test.unit == "seed" and test.n == 1:
                lines.append("A run has one seed, so the luck of its training is not covered.")
        if resampled and resampled.why_not:
            lines.append(f"No bootstrap: {resampled.why_not}.")
        elif resampled:
            lines.append(
                f"Bootstrap over test images and seeds: p {wording.p_value(resampled.p)}, "
                f"95% interval {wording.span(resampled.interval)}"
            )
        return "\n".join([*lines, "", self.verdict])


def compare(a: Run, b: Run, metric: str | None = None, data_dir: Labelled = None) -> Comparison:
    """Test the difference between two runs on one metric, by default PCC or accuracy.

    When the labels can be found, at `data_dir` or under FBPBENCH_DATA, a bootstrap is added.
    """
    first, second = load(a), load(b)
    require_comparable(first, second)
    metric = (metric or first.primary).lower()
    if metric not in first.headings:
        raise unknown("metric", metric, first.headings)
    test, resampled = paired(first, second, metric), None
    has_predictions = all((run.folder / PREDICTIONS).exists() for run in (first, second))
    if has_predictions and test.why_not not in (OTHER_IMAGES, TOO_FEW_IMAGES):
        with using_cache():
            if truth := optional_ground_truth(first, data_dir):
                resampled = bootstrap(_test_parts(first, second, truth), metric)
    return Comparison(first, second, test, resampled)


def _test_parts(a: Result, b: Result, truth: GroundTruth) -> list[TestPart]:
    seeds = range(min(a.config["seeds"], b.config["seeds"]))
    scorer, parts = Scorer(a.config["task"], truth.dataset.data.scale), []
    answers = truth.answers(a), truth.answers(b)
    for split in truth.splits.splits:
        ours, theirs = (
            [scorer.numbers(run[seed, split.fold], split.test) for seed in seeds] for run in answers
        )
        groups = [truth.dataset.groups[sample.id] for sample in split.test]
        predicted = (np.stack([values for values, _ in run]) for run in (ours, theirs))
        parts.append(TestPart(ours[0][1], groups, *predicted))
    return parts
