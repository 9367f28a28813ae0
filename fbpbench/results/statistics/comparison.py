"""Two runs' tests on one metric, and their verdict."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from fbpbench.results import wording
from fbpbench.results.result import Result
from fbpbench.results.statistics.bootstrap import Bootstrap
from fbpbench.results.statistics.significance import (
    ALPHA,
    OTHER_IMAGES,
    TOO_FEW_IMAGES,
    Paired,
)

_PLAIN = {
    "fold": "The plain t-test disagrees, but does not decide: it takes the folds as independent, "
    "though they share training images.",
    "seed": "The t-test over seeds disagrees, but does not decide: it ignores the luck of the test "
    "set.",
}
_BOOTSTRAP = {
    "fold": "The bootstrap disagrees, but does not decide: it ignores the luck of the training "
    "images, which the corrected t-test covers.",
    "seed": "The bootstrap disagrees, but does not decide: it covers the same as the jackknife, "
    "which every table uses. The difference lies near the limit.",
}


@dataclass(frozen=True, repr=False)
class Comparison:
    """Run A against run B. `test` is the paired t-test of A minus B."""

    a: Result
    b: Result
    test: Paired
    bootstrap: Bootstrap | None
    role: str = ""
    """What B is to A, such as `its twin without the augmenter`."""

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
        return "\n".join([*lines, "", self.verdict, *self._disagreements()])

    @property
    def conclusion(self) -> str:
        """The test in a few lines, as a run ends with it. That run is A."""
        test, heading = self.test, self.a.headings[self.test.metric]
        against = f"Against {self.role or wording.label(self.b)} ({self.b.id}):"
        figures = [f"{heading} difference {wording.signed(test.difference)}"]
        if self.deciding_p is None:
            return f"{against}\n{figures[0]}. {self.verdict}"
        resampled = self.bootstrap if test.p_corrected is None else None
        figures.append(f"95% interval {wording.span((resampled or test).interval)}")
        figures.append(
            f"{'bootstrap' if resampled else 'corrected'} p {wording.p_value(self.deciding_p)}"
        )
        outcomes = {"A": "This run is better", "B": "This run is worse"}
        outcome = outcomes.get(self.winner or "", "The difference cannot be told from chance")
        return f"{against}\n{', '.join(figures)}.\n{outcome}, at the 5% level."

    def _disagreements(self) -> Iterator[str]:
        """Why a test whose p lies on the other side of 5% does not decide."""
        others = {_PLAIN[self.test.unit]: self.test.p}
        if self.bootstrap:
            others[_BOOTSTRAP[self.test.unit]] = self.bootstrap.p
        for reason, p in others.items():
            if None not in (p, self.deciding_p) and ((p or 0) < ALPHA) != bool(self.winner):
                yield reason
