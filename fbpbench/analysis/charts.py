"""The charts of a run's report, as PNG data."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_BLUE, _ORANGE = "#2166ac", "#e08214"


def chart(draw: Callable[[Axes], None]) -> str:
    """A URI that holds the image."""
    with matplotlib.rc_context(_STYLE):
        figure, content = Figure((4.6, 3.6), dpi=200, layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(content, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()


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
