"""A run's error in each subgroup, alone and crossed. It needs the labels, and stores nothing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from tabulate import tabulate

from fbpbench.analysis.ground_truth import GroundTruth, Labelled, ground_truth
from fbpbench.api import Sample, UserError
from fbpbench.config.request import PathArgument, path_of
from fbpbench.errors import unknown
from fbpbench.leaderboard.markdown import escaped, grid
from fbpbench.results import summary
from fbpbench.results.gaps import Faces, largest_gap_p, publishable
from fbpbench.results.metrics import Array
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.scoring import Rows, Scorer
from fbpbench.results.significance import ALPHA
from fbpbench.results.subgroups import metric_of
from fbpbench.storage.cache import using_cache
from fbpbench.storage.csvtext import csv_text

if TYPE_CHECKING:
    import pandas as pd

_CROSS = " × "


@dataclass(frozen=True)
class Cell:
    attribute: str
    group: str
    n: int
    score: float
    """MAE, or accuracy."""
    low: float | None
    high: float | None
    bias: float
    """Predicted minus rated, in scores or in classes."""
    bias_low: float | None
    bias_high: float | None


@dataclass(frozen=True)
class Gap:
    attribute: str
    worst: str
    best: str
    size: float
    p: float


@dataclass(frozen=True, repr=False)
class Subgroups:
    result: Result
    cells: Sequence[Cell]
    gaps: Sequence[Gap]
    """The largest gap of each attribute, and of each crossing."""
    n_hidden: int
    """How many subgroups are not shown, to protect their labels."""

    @property
    def headers(self) -> list[str]:
        heading, span = self.result.headings[metric_of(self.result)], "95% interval"
        return ["Attribute", "Group", "Test images", heading, span, "Bias", span]

    @property
    def rows(self) -> list[list[str]]:
        return [
            [
                *(cell.attribute, cell.group, f"{cell.n:,}", summary.figure(cell.score)),
                "" if cell.low is None else f"{cell.low:.4f} to {cell.high:.4f}",
                summary.signed(cell.bias),
                "" if cell.bias_low is None else f"{cell.bias_low:+.4f} to {cell.bias_high:+.4f}",
            ]
            for cell in self.cells
        ]

    @property
    def notes(self) -> list[str]:
        found = [
            f"Largest gap by {gap.attribute}: {gap.worst} is worse than {gap.best} by "
            f"{gap.size:.4f}, p {gap.p:.4f}. "
            + ("Chance rarely gives such a gap." if gap.p < ALPHA else "Chance may explain it.")
            for gap in self.gaps
        ]
        found.append(
            "Copies of an image, and one person's images, count as one observation, so a group "
            "with many of them has a wide interval."
        )
        if self.gaps:
            found.append("Each p allows for having picked the two groups afterwards.")
        if self.n_hidden:
            found.append(
                f"Groups not shown: {self.n_hidden}. They have under 10 test images, or would give "
                "away the error of so few by subtraction."
            )
        return found

    def frame(self) -> "pd.DataFrame":
        """A row for each subgroup."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.cells), columns=list(Cell.__annotations__))

    def record(self) -> dict[str, Any]:
        return {
            "run": self.result.id,
            "imported": self.result.imported,
            "metric": metric_of(self.result),
            "subgroups": list(map(asdict, self.cells)),
            "gaps": list(map(asdict, self.gaps)),
            "n_hidden": self.n_hidden,
        }

    def text(self, form: str = "text") -> str:
        """`form` is text, markdown or csv."""
        title = f"{summary.label(self.result)} on {self.result.table[0]}"
        if form == "csv":
            header = [metric_of(self.result) if k == "score" else k for k in Cell.__annotations__]
            gaps = {gap.attribute: gap.p for gap in self.gaps}
            rows = ([*vars(cell).values(), gaps.get(cell.attribute)] for cell in self.cells)
            return csv_text([[*header, "largest_gap_p"], *rows])
        if form == "markdown":
            table = grid(self.headers, [list(map(escaped, row)) for row in self.rows])
            return "\n\n".join([f"**{escaped(title)}**", table, *map(escaped, self.notes)])
        table = tabulate(self.rows, self.headers, disable_numparse=True)
        return "\n\n".join([title, table, "\n".join(self.notes)])

    def __repr__(self) -> str:
        return self.text()


@using_cache()
def subgroups(
    run: Run,
    by: str | Iterable[str] = (),
    data_dir: Labelled = None,
    split_file: PathArgument | None = None,
) -> Subgroups:
    """The error and the bias in each subgroup, with intervals and a test of the largest gap.

    By default it covers each attribute and each pair of them. `by` names the attributes to cross.
    """
    result = load(run)
    if result.config.get("correlations_only"):
        raise UserError(
            "These predictions are on another scale than the labels: errors mean nothing."
        )
    truth = ground_truth(result, data_dir, path_of(split_file))
    found = by_subgroup(result, truth, [by] if isinstance(by, str) else list(dict.fromkeys(by)))
    if not found.cells:
        raise UserError("No subgroup has 10 or more test images, or the dataset labels none.")
    return found


def by_subgroup(result: Result, truth: GroundTruth, by: Sequence[str] = ()) -> Subgroups:
    samples = [sample for split in truth.splits.splits for sample in split.test]
    groups = _groups(samples, by)
    shown, (scores, biases) = publishable(groups, len(samples)), _by_image(result, truth)
    is_error, cells = metric_of(result) == "mae", []
    measured: dict[str, dict[str, Faces]] = defaultdict(dict)
    for attribute, group in (key for key in groups if key in shown):
        rows = sorted(groups[attribute, group])
        faces = [truth.dataset.groups[samples[row].id] for row in rows]
        score, bias = Faces.of(scores[rows], faces), Faces.of(biases[rows], faces)
        low, high = _rounded(score.interval() if is_error else score.share_interval())
        bias_low, bias_high = _rounded(bias.interval())
        own = round(score.mean, 7), low and max(low, 0), high, round(bias.mean, 7)
        cells.append(Cell(attribute, group, len(rows), *own, bias_low, bias_high))
        measured[attribute][group] = score
    gaps = []
    for attribute, found in (pair for pair in measured.items() if len(pair[1]) > 1):
        best, *_, worst = sorted(found, key=lambda group: found[group].mean, reverse=not is_error)
        size = round(abs(found[worst].mean - found[best].mean), 7)
        gaps.append(Gap(attribute, worst, best, size, round(largest_gap_p([*found.values()]), 7)))
    return Subgroups(result, cells, gaps, len(groups) - len(cells))


def _groups(samples: Sequence[Sample], by: Sequence[str]) -> dict[tuple[str, str], Rows]:
    """The rows of each subgroup, with the single attributes first."""
    known = sorted({attribute for sample in samples for attribute in sample.subgroups})
    for attribute in (attribute for attribute in by if attribute not in known):
        raise unknown("attribute", attribute, known)
    crossings = [*combinations(by or known, 1), *([tuple(by)] if by else combinations(known, 2))]
    groups: dict[tuple[str, str], Rows] = {}
    for crossing in crossings:
        rows = defaultdict(set)
        for row, sample in enumerate(samples):
            if all(attribute in sample.subgroups for attribute in crossing):
                rows[_CROSS.join(sample.subgroups[attribute] for attribute in crossing)].add(row)
        groups |= {(_CROSS.join(crossing), name): frozenset(rows[name]) for name in sorted(rows)}
    return groups


def _by_image(result: Result, truth: GroundTruth) -> tuple[Array, Array]:
    """Each test image's absolute error or hit, and its signed error, averaged over the seeds."""
    scorer, answers = Scorer.of(result.config, truth.dataset.data.scale), truth.answers(result)
    folds = []
    for split in truth.splits.splits:
        seeds = (answers[seed, split.fold] for seed in range(result.config["seeds"]))
        folds.append([np.subtract(*scorer.numbers(found, split.test)) for found in seeds])
    errors: Array = np.concatenate(folds, 1)
    return (abs(errors) if scorer.task == "regression" else errors == 0).mean(0), errors.mean(0)


def _rounded(span: tuple[float, float] | None) -> tuple[float | None, float | None]:
    return (round(span[0], 7), round(span[1], 7)) if span else (None, None)
