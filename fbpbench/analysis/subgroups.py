"""A run's error in each subgroup, alone and crossed. It needs the labels, and stores nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from fbpbench.analysis.ground_truth import Labelled, ground_truth
from fbpbench.api import Sample, UserError
from fbpbench.config.request import PathArgument, path_of
from fbpbench.data.record import GroundTruth
from fbpbench.errors import unknown
from fbpbench.leaderboard.formats.table import NEEDS, Table
from fbpbench.results import wording
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.statistics.metrics import Array, weighted
from fbpbench.results.statistics.scoring import MIN_IMAGES, Rows, Scorer, large_enough
from fbpbench.results.statistics.significance import ALPHA
from fbpbench.results.statistics.subgroups import Clusters, largest_gap_p, metric_of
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
    pcc: float | None
    """Over the group's test images of all the folds, averaged over the seeds."""


@dataclass(frozen=True)
class Gap:
    attribute: str
    worst: str
    best: str
    size: float
    p: float


@dataclass(frozen=True)
class BiasGap:
    attribute: str
    highest: str
    lowest: str
    size: float
    p: float


@dataclass(frozen=True, repr=False)
class Subgroups:
    result: Result
    cells: Sequence[Cell]
    gaps: Sequence[Gap]
    """The largest gap in MAE or accuracy of each attribute, and of each crossing."""
    bias_gaps: Sequence[BiasGap]
    n_hidden: int
    """How many subgroups are too small to be shown."""

    @property
    def headers(self) -> list[str]:
        heading, span = self.result.headings[metric_of(self.result)], "95% interval"
        found = ["Attribute", "Group", "Test images", heading, span, "Bias", span]
        return [*found, "PCC"] if "pcc" in self.result.headings else found

    @property
    def rows(self) -> list[list[str]]:
        return [
            [
                *(cell.attribute, cell.group, f"{cell.n:,}", wording.figure(cell.score)),
                "" if cell.low is None else f"{cell.low:.4f} to {cell.high:.4f}",
                wording.signed(cell.bias),
                "" if cell.bias_low is None else f"{cell.bias_low:+.4f} to {cell.bias_high:+.4f}",
                wording.figure(cell.pcc),
            ][: len(self.headers)]
            for cell in self.cells
        ]

    @property
    def notes(self) -> list[str]:
        is_error, found = metric_of(self.result) == "mae", []
        metric, way = ("MAE", "higher") if is_error else ("accuracy", "lower")
        for gap, bias in zip(self.gaps, self.bias_gaps, strict=True):
            found.append(_sentence(gap, metric, f"{way} for {gap.worst} than for {gap.best}"))
            found.append(
                _sentence(bias, "bias", f"higher for {bias.highest} than for {bias.lowest}")
            )
        found.append(
            "Copies of an image, and one person's images, count as one observation, so a group "
            "with many of them has a wide interval."
        )
        if self.gaps:
            found.append("Each p allows for having picked the two groups afterwards.")
        if is_error:
            found.append("PCC is not tested. It falls where a group's ratings lie close together.")
        if self.n_hidden:
            found.append(
                f"Groups not shown, as they have under {MIN_IMAGES} test images: {self.n_hidden}."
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
            "bias_gaps": list(map(asdict, self.bias_gaps)),
            "n_hidden": self.n_hidden,
        }

    def text(self, form: str = "text") -> str:
        """`form` is text, markdown, latex or csv."""
        title = f"{wording.label(self.result)} on {self.result.table[0]}"
        if form == "csv":
            header = [metric_of(self.result) if k == "score" else k for k in Cell.__annotations__]
            tests = [{g.attribute: g.p for g in gaps} for gaps in (self.gaps, self.bias_gaps)]
            rows = ([*vars(c).values(), *(p.get(c.attribute) for p in tests)] for c in self.cells)
            return csv_text([[*header, "largest_gap_p", "largest_bias_gap_p"], *rows])
        table = Table(title, self.headers, self.rows, self.notes)
        if form == "latex":
            return f"{NEEDS}\n{table.latex()}"
        return table.markdown("**{}**") if form == "markdown" else table.text()

    def __repr__(self) -> str:
        return self.text()


def _sentence(gap: Gap | BiasGap, metric: str, way: str) -> str:
    chance = "rarely gives such a" if gap.p < ALPHA else "may explain this"
    return (
        f"Largest gap in {metric} by {gap.attribute}: the model's {metric} is {gap.size:.4f} "
        f"{way}, p {gap.p:.4f}. Chance {chance} gap in {metric}."
    )


@using_cache()
def subgroups(
    run: Run,
    by: str | Iterable[str] = (),
    data_dir: Labelled = None,
    split_file: PathArgument | None = None,
) -> Subgroups:
    """Each subgroup's error, bias and PCC, with tests of the largest gaps in error and in bias.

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
    is_error, cells = metric_of(result) == "mae", []
    predicted, rated = _numbers(result, truth)
    errors = predicted - rated
    by_image = (abs(errors) if is_error else errors == 0).mean(0), errors.mean(0)
    # Where the run has no PCC, a group's would only reflect the folds' different means.
    correlates = is_error and result.metrics["pcc"]["mean"] is not None
    scores: dict[str, dict[str, Clusters]] = defaultdict(dict)
    biases: dict[str, dict[str, Clusters]] = defaultdict(dict)
    for (attribute, group), members in large_enough(groups).items():
        rows = sorted(members)
        names = [truth.dataset.groups[samples[row].id] for row in rows]
        score, bias = (Clusters.of(values[rows], names) for values in by_image)
        low, high = _rounded(score.interval() if is_error else score.share_interval())
        bias_low, bias_high = _rounded(bias.interval())
        own = round(score.mean, 7), low and max(low, 0), high, round(bias.mean, 7)
        pcc = _pcc(predicted[:, rows], rated[rows]) if correlates else None
        cells.append(Cell(attribute, group, len(rows), *own, bias_low, bias_high, pcc))
        scores[attribute][group], biases[attribute][group] = score, bias
    tested = [attribute for attribute, found in scores.items() if len(found) > 1]
    gaps = [Gap(a, *_largest_gap(scores[a], highest_first=is_error)) for a in tested]
    bias_gaps = [BiasGap(a, *_largest_gap(biases[a], own_variances=True)) for a in tested]
    return Subgroups(result, cells, gaps, bias_gaps, len(groups) - len(cells))


def _largest_gap(
    groups: Mapping[str, Clusters], highest_first: bool = True, own_variances: bool = False
) -> tuple[str, str, float, float]:
    """The two groups that lie furthest apart, their distance, and its p."""
    last, *_, first = sorted(groups, key=lambda name: groups[name].mean, reverse=not highest_first)
    p = largest_gap_p(list(groups.values()), own_variances)
    return first, last, round(abs(groups[first].mean - groups[last].mean), 7), round(p, 7)


def _pcc(predicted: Array, rated: Array) -> float | None:
    equal = np.full((1, len(rated)), 1 / len(rated))
    mean = float(np.mean([weighted("pcc", seed, rated, equal) for seed in predicted]))
    return round(mean, 7) if np.isfinite(mean) else None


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


def _numbers(result: Result, truth: GroundTruth) -> tuple[Array, Array]:
    """The predicted values (seeds, images) and the rated ones (images,) of all the test parts."""
    scorer, answers = Scorer.of(result.config, truth.dataset.data.scale), truth.answers(result)
    splits, seeds = truth.splits.splits, range(result.config["seeds"])
    folds = [[scorer.numbers(answers[seed, s.fold], s.test) for seed in seeds] for s in splits]
    found = np.concatenate(folds, 2)  # (seeds, 2, images)
    return found[:, 0], found[0, 1]


def _rounded(span: tuple[float, float] | None) -> tuple[float | None, float | None]:
    return (round(span[0], 7), round(span[1], 7)) if span else (None, None)
