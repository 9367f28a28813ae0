"""Adds to an earlier result what follows from its predictions and the labels."""

from fbpbench.analysis.ground_truth import Labelled, ground_truth
from fbpbench.analysis.verify import verify
from fbpbench.config.request import PathArgument, path_of
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import RESULT
from fbpbench.storage.cache import using_cache
from fbpbench.storage.files import write_json


@using_cache()
def upgrade(run: Run, data_dir: Labelled = None, split_file: PathArgument | None = None) -> Result:
    """Give a result of version 0.1.0 the scores that a verdict on one split needs.

    The result must pass `verify`. Nothing is trained, and nothing else in it changes.
    """
    result = load(run)
    verify(result, data_dir, split_file)
    truth = ground_truth(result, data_dir, path_of(split_file))
    blocks = truth.record(result.config, truth.answers(result), result.splits, ())["blocks"]
    if blocks and "blocks" not in result.record:
        write_json(result.folder / RESULT, {**result.record, "blocks": blocks})
    return load(result.folder, **result.plugins)
