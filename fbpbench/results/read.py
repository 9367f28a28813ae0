"""Reads finished runs. Nothing here needs torch or a dataset."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from fbpbench.api import UserError
from fbpbench.results.schema import Record

if TYPE_CHECKING:
    import pandas as pd

SCHEMA = 1
RESULT, PREDICTIONS, REPORT = "result.json", "predictions.csv", "report.html"
PREDICTION_COLUMNS = ("seed", "fold", "image", "prediction")
METRICS = {
    "regression": {"pcc": "PCC", "srcc": "SRCC", "mae": "MAE", "rmse": "RMSE"},
    "classification": {
        "accuracy": "Accuracy",
        "macro_f1": "Macro-F1",
        "macro_f1_pr": "Macro-F1 (P, R)",
    },
}
LOWER_IS_BETTER = ("mae", "rmse")


class DamagedResult(UserError):
    pass


@dataclass(frozen=True)
class Result:
    folder: Path
    record: Mapping[str, Any]
    """The content of result.json."""

    @property
    def id(self) -> str:
        return str(self.record["id"])

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.record["config"])

    @property
    def metrics(self) -> dict[str, dict[str, float | None]]:
        """`mean` and `std` by metric."""
        return dict(self.record["metrics"])

    @property
    def splits(self) -> list[dict[str, Any]]:
        return list(self.record["splits"])

    @property
    def n_folds(self) -> int:
        return int(max(split["fold"] for split in self.splits))

    @property
    def table(self) -> tuple[str, str, str]:
        """Runs can be compared only if these agree: dataset, task and fingerprint."""
        return self.config["dataset"]["name"], self.config["task"], self.record["fingerprint"]

    @property
    def headings(self) -> Mapping[str, str]:
        """The task's metrics, the primary one first."""
        return METRICS[self.config["task"]]

    @property
    def primary(self) -> str:
        return next(iter(self.headings))

    def frame(self) -> "pd.DataFrame":
        """A row for each split, with its sizes and metrics."""
        import pandas as pd

        keys = ("seed", "fold", "n_train", "n_synthetic", "n_test")
        return pd.DataFrame([{key: s[key] for key in keys} | s["metrics"] for s in self.splits])


def unit(splits: Sequence[Mapping[str, Any]]) -> Literal["fold", "seed"]:
    """What means, deviations and tests run over: the folds, or on one fixed split the seeds."""
    return "fold" if len({split["fold"] for split in splits}) > 1 else "seed"


def by_unit(splits: Sequence[Mapping[str, Any]], metric: str) -> dict[int, float] | None:
    """A metric for each fold (averaged over seeds) or seed; None if it is ever undefined."""
    values, key = defaultdict(list), unit(splits)
    for split in splits:
        if split["metrics"][metric] is None:
            return None
        values[split[key]].append(split["metrics"][metric])
    return {number: statistics.fmean(found) for number, found in sorted(values.items())}


def summarise(splits: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float | None]]:
    summary = {}
    for metric in splits[0]["metrics"]:
        values = list((by_unit(splits, metric) or {}).values())
        summary[metric] = {
            "mean": round(statistics.fmean(values), 7) if values else None,
            "std": round(statistics.stdev(values), 7) if len(values) > 1 else None,
        }
    return summary


def validation(splits: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float | None]] | None:
    """The summary of the inner-validation scores; None if the recipe holds nothing out."""
    if any(split["validation"] is None for split in splits):
        return None
    return summarise([{**split, "metrics": split["validation"]} for split in splits])


def read_result(folder: Path) -> Result:
    folder = folder.parent if folder.name == RESULT else folder
    path = folder / RESULT
    if not path.exists():
        unfinished = (folder / "unfinished").exists()
        raise UserError(f"{folder} is " + ("an unfinished run." if unfinished else "not a run."))
    try:
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.get("schema", SCHEMA) > SCHEMA:
            raise UserError(f"{path} has schema {record['schema']}: upgrade fbpbench to read it.")
        Record.model_validate(record, strict=True)
        _check_agreement(record)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedResult(f"{path} is damaged: {place}: {first['msg']}.") from error
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedResult(f"{path} is damaged: {error}.") from error
    return Result(folder, record)


def find_results(roots: Iterable[Path]) -> tuple[list[Result], list[Path]]:
    """The finished runs in or under some folders, and the folders of unfinished ones."""
    finished: dict[str, Result] = {}
    unfinished = []
    for root in roots:
        if not root.is_dir():
            raise UserError(f"There is no folder {root}. `fbpbench run --out DIR` writes results.")
        marks = (m for name in (RESULT, PREDICTIONS, "unfinished") for m in root.rglob(name))
        for folder in sorted({mark.parent for mark in marks}):
            if "superseded" in folder.relative_to(root).parts:
                continue
            if (folder / "unfinished").exists() and not (folder / RESULT).exists():
                unfinished.append(folder)
                continue
            if not (folder / RESULT).exists():
                raise DamagedResult(f"{folder} has predictions but no {RESULT}.")
            result = read_result(folder)
            if finished.setdefault(result.id, result).record != result.record:
                other = finished[result.id].folder
                raise UserError(f"{other} and {folder} are two results of one run. Keep one.")
    return [finished[name] for name in sorted(finished)], unfinished


def _check_agreement(record: Mapping[str, Any]) -> None:
    config, splits = record["config"], record["splits"]
    if any(split["metrics"].keys() != METRICS[config["task"]].keys() for split in splits):
        raise ValueError("a split lacks one of the task's metrics")
    groups = (g for s in splits for values in s["subgroups"].values() for g in values.values())
    if any(group.keys() < {"n", "bias", *METRICS[config["task"]]} for group in groups):
        raise ValueError("a subgroup lacks one of the task's metrics")
    folds = 5 if config["protocol"] == "5fold" else max(split["fold"] for split in splits)
    expected = [(seed, fold) for seed in range(config["seeds"]) for fold in range(1, folds + 1)]
    if sorted((split["seed"], split["fold"]) for split in splits) != expected:
        raise ValueError("a split is missing or repeated")
    if record["metrics"] != summarise(splits):
        raise ValueError("its metrics are not the mean and deviation of its splits")
    if record["validation"] != validation(splits):
        raise ValueError("its validation scores are not the mean and deviation of its splits")
    for departure in record["departures"]:
        kind, _, name = departure.partition(".")
        if name not in config.get(kind, ()):
            raise ValueError(f"its configuration lacks {departure}")
