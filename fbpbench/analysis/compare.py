"""Compares two runs on one metric."""

from fbpbench.analysis.ground_truth import Labelled, optional_ground_truth
from fbpbench.errors import unknown
from fbpbench.results.read import PREFIX, Run, load, load_beside
from fbpbench.results.schema import PREDICTIONS
from fbpbench.results.statistics.comparison import Comparison
from fbpbench.results.statistics.significance import (
    OTHER_IMAGES,
    TOO_FEW_IMAGES,
    paired,
    require_comparable,
)
from fbpbench.storage.cache import using_cache


def compare(a: Run, b: Run, metric: str | None = None, data_dir: Labelled = None) -> Comparison:
    """Test the difference between two runs on one metric, by default PCC or accuracy.

    When the labels can be found, at `data_dir` or under FBPBENCH_DATA, a bootstrap is added.
    """
    if str(a).startswith(PREFIX) and not str(b).startswith(PREFIX):
        second = load(b)
        first = load_beside(a, second.table)
    else:
        first = load(a)
        second = load_beside(b, first.table)
    require_comparable(first.table, second.table)
    metric = (metric or first.primary).lower()
    if metric not in first.headings:
        raise unknown("metric", metric, first.headings)
    test, resampled = paired(first, second, metric), None
    has_predictions = all((run.folder / PREDICTIONS).exists() for run in (first, second))
    if has_predictions and test.why_not not in (OTHER_IMAGES, TOO_FEW_IMAGES):
        with using_cache():
            if truth := optional_ground_truth(first, data_dir):
                resampled = truth.bootstrap(first, second, metric)
    return Comparison(first, second, test, resampled)
