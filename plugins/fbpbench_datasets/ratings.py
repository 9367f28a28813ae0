"""What the datasets do with single ratings: keep them in the cache, and bin them."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from inspect import getfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fbpbench.api import Data, Files, Ratings, UserError

Floats = NDArray[np.float64]

_MOST_WHOLE_STEPS, _MOST_STEPS = 20, 10


def cached_ratings(source: Path, read: Callable[[Path, Files], Ratings], files: Files) -> Ratings:
    """What `read` finds in a large file. It runs once for each content of the file."""

    def fill(folder: Path) -> None:
        found = read(source, files)
        (folder / "ratings.json").write_text(json.dumps([found.values, found.n_raters]))

    folder = files.derived(["ratings", Path(getfile(read)), source], fill)
    return Ratings(*json.loads((folder / "ratings.json").read_bytes()))


def optional_ratings(
    source: Path | None, read: Callable[[Path, Files], Ratings], files: Files, needed: bool
) -> Ratings | None:
    """A damaged file stops only a run that takes its labels from the single ratings."""
    try:
        return cached_ratings(source, read, files) if source else None
    except UserError as error:
        if needed:
            raise
        files.note(f"Going on without the single ratings. {error}")
        return None


def with_histograms(data: Data) -> Data:
    """Gives each sample the histogram of its single ratings, if the data has them."""
    if data.ratings is None or not data.ratings.values:
        return data
    values = {name: np.asarray(given, float) for name, given in data.ratings.values.items()}
    bins = rating_bins(np.concatenate(list(values.values())), data.scale.score_range)
    samples = [
        replace(sample, histogram=histogram(values[sample.id], bins))
        if sample.id in values
        else sample
        for sample in data.samples
    ]
    return replace(data, samples=samples, scale=replace(data.scale, ratings=tuple(bins.tolist())))


def rating_bins(values: Floats, score_range: tuple[float, float] | None) -> Floats:
    """Each point of a short scale of whole numbers, or else about ten round steps."""
    low, high = score_range or (values.min(), values.max())
    if high == low or (high - low <= _MOST_WHOLE_STEPS and (values % 1 == 0).all()):
        step = 1.0
    else:
        unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_STEPS))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * _MOST_STEPS >= high - low)
    bins = (np.arange(math.floor(low / step), math.ceil(high / step) + 1) * step).round(12)
    return np.unique(bins.clip(low, high) if score_range else bins)


def histogram(values: Floats, bins: Floats) -> tuple[float, ...]:
    """A rating between two bins is shared between them, so the histogram keeps the mean."""
    places = np.interp(np.sort(values), bins, np.arange(len(bins)))
    weights = (1 - abs(places[:, None] - np.arange(len(bins)))).clip(0)
    return tuple(weights.mean(0).round(12).tolist())
