"""Compares two runs on one metric."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fbpbench.errors import unknown
from fbpbench.results import summary
from fbpbench.results.bootstrap import Array, Bootstrap, TestPart, bootstrap
from fbpbench.results.read import Result
from fbpbench.results.significance import ALPHA, Paired, paired, require_comparable

if TYPE_CHECKING:
    from fbpbench.analysis.ground_truth import GroundTruth


@dataclass(frozen=True)
class Comparison:
    a: Result
    b: Result
    test: Paired
    bootstrap: Bootstrap | None

    @property
    def deciding_p(self) -> float | None:
        """Over folds, the corrected test. On one split only the bootstrap covers the test set."""
        if self.test.unit == "fold":
            return self.test.p_corrected
        return self.bootstrap.p if self.bootstrap else None

    @property
    def winner(self) -> str | None:
        if self.deciding_p is None or self.deciding_p >= ALPHA:
            return None
        return "A" if self.test.favours_a else "B"

    @property
    def verdict(self) -> str:
        by = "the corrected t-test" if self.test.unit == "fold" else "the bootstrap"
        if self.deciding_p is not None:
            outcome = f"{self.winner} is better" if self.winner else "A and B are not distinguished"
            return f"{outcome} at the 5% level, by {by}."
        if self.test.unit == "fold" or self.bootstrap:
            return "No test applies, so neither is called better."
        return (
            "Neither is called better: a test over seeds ignores the luck of the test set. "
            "Give --data-dir for a bootstrap that covers it."
        )

    def record(self) -> dict[str, Any]:
        resampled = asdict(self.bootstrap) if self.bootstrap else None
        outcome = {"bootstrap": resampled, "winner": self.winner, "verdict": self.verdict}
        return {"a": self.a.id, "b": self.b.id, **asdict(self.test), **outcome}

    def text(self) -> str:
        test, resampled = self.test, self.bootstrap
        lines = [
            f"{letter}: {summary.label(run)}; {summary.setting(run)}\n"
            f"   {run.headings[test.metric]} {summary.mean_and_sd(run, test.metric)}"
            for letter, run in (("A", self.a), ("B", self.b))
        ]
        lines += ["", f"A − B: {summary.signed(test.difference)}"]
        if test.why_not:
            lines.append(f"No t-test: {test.why_not}.")
        else:
            line = f"Paired t-test over {test.n} {test.unit}s: t {test.t:.2f}"
            line += f", p {summary.p_value(test.p)}"
            if test.unit == "fold":
                line += f"\nCorrected (Nadeau–Bengio): p {summary.p_value(test.p_corrected)}"
            lines.append(f"{line}, 95% interval {summary.span(test.interval)}")
        if resampled and resampled.why_not:
            lines.append(f"No bootstrap: {resampled.why_not}.")
        elif resampled:
            lines.append(
                f"Bootstrap over test images and seeds: p {summary.p_value(resampled.p)}, "
                f"95% interval {summary.span(resampled.interval)}"
            )
        return "\n".join([*lines, "", self.verdict])


def compare(a: Result, b: Result, metric: str | None, labels: "GroundTruth | None") -> Comparison:
    require_comparable(a, b)
    metric = (metric or a.primary).lower()
    if metric not in a.headings:
        raise unknown("metric", metric, a.headings)
    resampled = bootstrap(_test_parts(a, b, labels), metric) if labels else None
    return Comparison(a, b, paired(a, b, metric), resampled)


def _test_parts(a: Result, b: Result, labels: "GroundTruth") -> list[TestPart]:
    seeds, names = (
        range(min(a.config["seeds"], b.config["seeds"])),
        labels.loaded.data.scale.class_names,
    )
    answers, scores = (labels.answers(a), labels.answers(b)), a.config["task"] == "regression"

    def numbers(values: Sequence[float | str]) -> Array:
        return np.array([names.index(v) if isinstance(v, str) else v for v in values], float)

    return [
        TestPart(
            np.array([sample.score if scores else sample.label for sample in split.test], float),
            [labels.loaded.groups[sample.id] for sample in split.test],
            *(np.stack([numbers(run[seed, split.fold]) for seed in seeds]) for run in answers),
        )
        for split in labels.splits.splits
    ]
