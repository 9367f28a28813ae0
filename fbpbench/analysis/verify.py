"""Scores a run's predictions again, and checks that its result file says the same."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fbpbench.analysis.ground_truth import rated
from fbpbench.api import UserError
from fbpbench.errors import indented_list
from fbpbench.results import metrics
from fbpbench.results.read import Result

_TOLERANCE = 1e-6


def verify(result: Result, data_dir: Path | None, split_file: Path | None) -> int:
    """The number of predictions that were checked."""
    copy = rated(result, data_dir, split_file)
    answers, data = copy.answers(result), copy.loaded.data
    facts = {"n_samples": len(data.samples), "split_source": copy.splits.source}
    faults = list(_faults("data", result.record["data"], facts))
    for record in result.splits:
        seed, fold = record["seed"], record["fold"]
        split = copy.split(fold)
        found = metrics.score(answers[seed, fold], split.test, result.config["task"], data.scale)
        found |= {"n_train": len(split.train), "n_test": len(split.test)}
        faults += _faults(f"seed {seed}, fold {fold}:", record, found)
    if faults:
        raise UserError(
            f"{result.folder} does not match its own predictions:{indented_list(faults)}"
        )
    return sum(map(len, answers.values()))


def _faults(place: str, claimed: Any, found: Any) -> Iterator[str]:
    if isinstance(found, Mapping) and isinstance(claimed, Mapping):
        for key, value in found.items():
            yield from _faults(f"{place} {key}", claimed.get(key), value)
        return
    numbers = isinstance(found, float) and isinstance(claimed, int | float)
    if abs(found - claimed) > _TOLERANCE if numbers else found != claimed:
        yield f"{place} is given as {claimed}, but is {found}"
