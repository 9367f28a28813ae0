"""One self-contained HTML page about a run."""

import base64
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import TypeAdapter, ValidationError

from fbpbench.analysis.ground_truth import Labelled, optional_ground_truth
from fbpbench.analysis.subgroups import by_subgroup
from fbpbench.api import Exhibit, UserError
from fbpbench.data.record import GroundTruth
from fbpbench.results import wording
from fbpbench.results.read import PREFIX, Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import REPORT
from fbpbench.results.statistics import subgroups
from fbpbench.results.statistics.means import unit
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.storage.files import write_bytes
from fbpbench.templates import render

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_BLUE, _ORANGE = "#2166ac", "#e08214"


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
        summary=wording,
        unit=unit(result.splits),
        charts=list(_charts(result, labels)),
        needs_labels=labels is None and result.config["task"] == "regression",
        exhibits=list(_exhibits(result)),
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
        draw = partial(confusion, total, result.record["data"]["class_names"])
        yield (
            "Confusion matrix, summed over the splits. Shade: share of the row.",
            chart(draw),
        )
    elif labels and result.config["task"] == "regression":
        first = {fold: found for (seed, fold), found in labels.answers(result).items() if not seed}
        rated = [sample.score or 0 for fold in first for sample in labels.split(fold).test]
        predicted = [float(value) for found in first.values() for value in found]
        draw = partial(scatter, rated, predicted)
        yield "Predicted against rated: every test image, seed 0.", chart(draw)

    if lines := [split["curve"] for split in splits if split["curve"]]:
        yield (
            "Training, a line for each split.",
            chart(partial(curves, lines, "Epoch")),
        )
    trainings = defaultdict(list)
    for split in (split for split in splits if split["seed"] == 0):
        for name, training in split["pretraining"].items():
            trainings[f"Pre-training of {name}."].append(training["curve"])
        if training := split["augmenter"]["training"]:
            trainings["Training of the augmenter's model."].append(training["curve"])
    for caption, lines in trainings.items():
        yield caption, chart(partial(curves, lines, "Step"))

    counts = [split["class_counts"] for split in splits]
    real, added = (_means(each[key] for each in counts) for key in ("real", "synthetic"))
    if any(real.values()):
        draw = partial(class_counts, real, added)
        yield "Class counts in the training part, mean over the splits.", chart(draw)


def _exhibits(result: Result) -> Iterator[tuple[int, Exhibit, str | None]]:
    """What the augmenter recorded for the report in the first seed: the fold, the exhibit and its
    image. A result only names an image, which the cache may have lost."""
    for split in (split for split in result.splits if split["seed"] == 0):
        for key, stored in split["augmenter"].items():
            if not key.startswith(Exhibit.PREFIX):
                continue
            try:
                exhibit = TypeAdapter(Exhibit).validate_python(stored)
            except ValidationError as error:
                raise UserError(f"{result.id} records an unreadable {key!r}: {error}") from error
            if not exhibit.image or split is result.splits[0]:
                yield split["fold"], exhibit, _cached_image(exhibit.image)


def _cached_image(name: str) -> str | None:
    if not re.fullmatch(r"\w+", name):
        return None
    file = Cache.default().path("synthetic", "drawn") / f"{name}.png"
    return _uri(file.read_bytes()) if file.is_file() else None


def _uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _means(counts: Iterable[Mapping[str, int]]) -> dict[str, float]:
    each = list(counts)
    names = dict.fromkeys(name for split in each for name in split)
    return {name: fmean(split.get(name, 0) for split in each) for name in names}


def chart(draw: Callable[[Axes], None]) -> str:
    """A URI that holds the image."""
    with matplotlib.rc_context(_STYLE):
        figure, content = Figure((4.6, 3.6), dpi=200, layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(content, format="png", metadata={"Software": None})
    return _uri(content.getvalue())


def scatter(rated: Sequence[float], predicted: Sequence[float], axes: Axes) -> None:
    axes.scatter(rated, predicted, 6, _BLUE, alpha=min(0.7, 20 / len(rated) ** 0.5), linewidths=0)
    axes.axline((rated[0], rated[0]), slope=1, color="grey", linewidth=0.8)
    axes.set(xlabel="Rated", ylabel="Predicted")


def confusion(counts: Sequence[Sequence[int]], names: Sequence[str], axes: Axes) -> None:
    matrix = np.array(counts)[: len(names), : len(names)]
    shares = matrix / matrix.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, "Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(matrix):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, str(count), color=colour, ha="center", va="center", fontsize=8)
    axes.set_xticks(range(len(names)), names)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Predicted", ylabel="Rated")


def curves(runs: Sequence[Mapping[str, Sequence[float | None]]], unit: str, axes: Axes) -> None:
    """The losses, with a line for each split."""
    names = [name for name in runs[0] if name != "step"]
    if unit != "Epoch":  # a head's curves are its loss terms, whatever they are called
        names = [name for name in names if "loss" in name] or names
    for number, name in enumerate(names):
        for curve in runs:
            points = np.array([curve["step"], curve.get(name, [None] * len(curve["step"]))], float)
            label = name.replace("_", " ") if curve is runs[0] else None
            steps, values = points[:, np.isfinite(points[1])]
            axes.plot(steps, values, ".-", color=f"C{number}", alpha=0.6, lw=1, ms=2, label=label)
    axes.set(xlabel=unit)
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)


def class_counts(real: Mapping[str, float], added: Mapping[str, float], axes: Axes) -> None:
    places = np.arange(len(real))
    after = [real[name] + added[name] for name in real]
    for shift, label, colour, counts in (
        (-0.2, "before", _BLUE, list(real.values())),
        (0.2, "after augmentation", _ORANGE, after),
    ):
        axes.bar_label(
            axes.bar(places + shift, counts, 0.4, color=colour, label=label), fmt="%.0f", fontsize=7
        )
    long = max(map(len, real)) > 6
    axes.set_xticks(places, list(real), rotation=40 * long, ha="right" if long else "center")
    axes.set(ylabel="Training images")
    axes.margins(y=0.2)
    axes.legend(frameon=False, ncols=2, loc="upper left")
