"""Scores predicted distributions of ratings against the raters' own. Shapes: N images, K bins."""

from collections.abc import Sequence

import numpy as np

from fbpbench.api import Sample, Scale
from fbpbench.results.metrics import Array
from fbpbench.results.schema import Metrics

_FLOOR = 1e-7  # keeps KL finite where a head rules out a rating that someone gave


def distances(predicted: Array, rated: Array) -> Metrics:
    """Each measure between rows (N, K), averaged over the images."""
    from scipy.special import rel_entr  # slow to import

    found = {
        "kl": rel_entr(rated, predicted.clip(_FLOOR)).sum(1),
        "chebyshev": abs(rated - predicted).max(1),
        "intersection": np.minimum(rated, predicted).sum(1),
    }
    return {name: round(float(values.mean()), 7) for name, values in found.items()}


def score_distribution(
    predicted: Array, trained: Scale, test: Sequence[Sample], scale: Scale
) -> Metrics | None:
    """None without histograms. The scale that was `trained` on may lack the outer ratings."""
    if any(sample.histogram is None for sample in test):
        return None
    whole = np.zeros((len(test), len(scale.ratings)))
    whole[:, [scale.ratings.index(rating) for rating in trained.ratings]] = predicted
    return distances(whole, np.array([sample.histogram for sample in test], float))
