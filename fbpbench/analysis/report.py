"""One self-contained HTML page about a run."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from fbpbench.analysis import charts
from fbpbench.analysis.ground_truth import Labelled, optional_ground_truth
from fbpbench.analysis.subgroups import by_subgroup
from fbpbench.data.record import GroundTruth
from fbpbench.results import subgroups, summary
from fbpbench.results.means import unit
from fbpbench.results.read import Run, load
from fbpbench.results.reference import PREFIX
from fbpbench.results.result import Result
from fbpbench.results.schema import REPORT, SplitRecord
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.storage.files import write_bytes
from fbpbench.templates import render

_MEASURES = {"groups", "judged_real", "judged_drawn", "ordered", "told_apart"}
_SHEETS = {
    "sample_sheet": "The first split's generator: a row of samples for each group, lowest first.",
    "reconstruction_sheet": "Auxiliary faces, each followed by its reconstruction.",
}


@using_cache()
def report(run: Run, data_dir: Labelled = None) -> Path:
    """Write report.html in the run's folder, and return its path.

    The report of one of the project's installed runs, `reference:ID`, goes in the current folder.
    """
    result = load(run)
    labels = optional_ground_truth(result, data_dir)
    on_one_scale = not result.config.get("correlations_only")
    page = render(
        "report.html",
        result=result,
        summary=summary,
        unit=unit(result.splits),
        charts=list(_charts(result, labels)),
        needs_labels=labels is None and result.config["task"] == "regression",
        measured=[split for split in result.splits if _is_measured(split)],
        sheets=list(_sheets(result.splits[0]["augmenter"])),
        crossed=by_subgroup(result, labels) if labels and on_one_scale else None,
        subgroups=subgroups.pooled(result),
        subgroup_metric=result.headings[subgroups.metric_of(result)],
    )
    is_reference = not isinstance(run, Result) and str(run).startswith(PREFIX)
    path = Path(f"{result.id}.html") if is_reference else result.folder / REPORT
    write_bytes(path, page.encode())
    return path


def _charts(result: Result, labels: GroundTruth | None) -> Iterator[tuple[str, str]]:
    """Captions and images."""
    splits = result.splits
    if "confusion" in splits[0]:
        total = np.sum([split["confusion"] for split in splits], 0).tolist()
        draw = partial(charts.confusion, total, result.record["data"]["class_names"])
        yield (
            "Confusion matrix, summed over the splits. Shade: share of the row.",
            charts.chart(draw),
        )
    elif labels and result.config["task"] == "regression":
        first = {fold: found for (seed, fold), found in labels.answers(result).items() if not seed}
        rated = [sample.score or 0 for fold in first for sample in labels.split(fold).test]
        predicted = [float(value) for found in first.values() for value in found]
        draw = partial(charts.scatter, rated, predicted)
        yield "Predicted against rated: every test image, seed 0.", charts.chart(draw)

    if curves := [split["curve"] for split in splits if split["curve"]]:
        yield (
            "Training, a line for each split.",
            charts.chart(partial(charts.curves, curves, "Epoch")),
        )
    trainings = defaultdict(list)
    for split in (split for split in splits if split["seed"] == 0):
        for name, training in split["pretraining"].items():
            trainings[f"Pre-training of {name}."].append(training["curve"])
        if training := split["augmenter"]["training"]:
            trainings["Training of the augmenter's model."].append(training["curve"])
    for caption, curves in trainings.items():
        yield caption, charts.chart(partial(charts.curves, curves, "Step"))

    counts = [split["class_counts"] for split in splits]
    real, added = (_means(each[key] for each in counts) for key in ("real", "synthetic"))
    if any(real.values()):
        draw = partial(charts.class_counts, real, added)
        yield "Class counts in the training part, mean over the splits.", charts.chart(draw)


def _is_measured(split: SplitRecord) -> bool:
    """One generator serves all the seeds, so the first seed stands for them."""
    return split["seed"] == 0 and split["augmenter"].keys() >= _MEASURES


def _sheets(details: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    """Captions and images. A result only names its sheets, which the cache may have lost."""
    for key, caption in _SHEETS.items():
        if re.fullmatch(r"\w+", name := str(details.get(key, ""))):
            file = Cache.default().path("synthetic", "drawn") / f"{name}.png"
            content = base64.b64encode(file.read_bytes()).decode() if file.is_file() else None
            yield caption, content and f"data:image/png;base64,{content}"


def _means(counts: Iterable[Mapping[str, int]]) -> dict[str, float]:
    each = list(counts)
    names = dict.fromkeys(name for split in each for name in split)
    return {name: fmean(split.get(name, 0) for split in each) for name in names}
