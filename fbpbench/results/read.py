"""Finds finished runs on disk, and reads and checks their result.json."""

import json
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fbpbench.api import UserError
from fbpbench.errors import indented_list, unknown
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    DISTRIBUTION_METRICS,
    PREDICTIONS,
    RESULT,
    SCHEMA,
    SUPERSEDED,
    UNFINISHED,
    Record,
    is_imported,
)
from fbpbench.results.statistics.means import summarise, summarise_validation

_KINDS = ("dataset", "backbone", "augmenter", "head")
_RECORD = TypeAdapter(Record)

Run = Result | str | PathLike[str]
"""A result, the folder of one, or `reference:RUN` for one of the project's."""
PREFIX = "reference:"


class DamagedResult(UserError):
    pass


def load(run: Run, **plugins: Any) -> Result:
    """Open a finished run, given its folder.

    A run that was given Python objects in place of installed plugins needs them again to predict:

    >>> load("results/demo_pixels_none_myhead_reg_5fold_1a2b3c4d", head=MyHead(hidden=64))
    """
    for kind in plugins.keys() - set(_KINDS):
        raise unknown("kind of plugin", kind, _KINDS)
    if not isinstance(run, Result | str | PathLike):
        raise UserError(f"A run is a result or its folder, not a {type(run).__name__}.")
    result = run.relocated() if isinstance(run, Result) else read_result(located(Path(run)))
    return replace(result, plugins={**result.plugins, **plugins})


def read_result(folder: Path) -> Result:
    folder = folder.parent if folder.name == RESULT else folder
    path = folder / RESULT
    if not path.exists():
        unfinished = (folder / UNFINISHED).exists()
        raise UserError(f"{folder} is " + ("an unfinished run." if unfinished else "not a run."))
    try:
        record = json.loads(path.read_bytes())
        if isinstance(record, dict) and record.get("schema", SCHEMA) > SCHEMA:
            raise UserError(f"{path} has schema {record['schema']}: upgrade fbpbench to read it.")
        _RECORD.validate_python(record, strict=True)
        result = Result(folder, record)
        _check_agreement(result)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedResult(f"{path} is damaged: {place}: {first['msg']}.") from error
    except RecursionError:
        raise DamagedResult(f"{path} is damaged: it is nested too deeply.") from None
    except (ValueError, TypeError, KeyError) as error:
        raise DamagedResult(f"{path} is damaged: {error}.") from error
    return result


def find_results(roots: Iterable[Path]) -> tuple[list[Result], list[Path]]:
    """The finished runs in or under some folders, and the folders of unfinished ones."""
    finished: dict[str, Result] = {}
    unfinished = []
    for root in roots:
        if not root.is_dir():
            raise UserError(f"There is no folder {root}. `fbpbench run --out DIR` writes results.")
        marks = (mark for name in (RESULT, PREDICTIONS, UNFINISHED) for mark in root.rglob(name))
        for folder in sorted({mark.parent for mark in marks}):
            if {SUPERSEDED, UNFINISHED}.intersection(folder.relative_to(root).parts):
                continue
            if (folder / UNFINISHED).exists() and not (folder / RESULT).exists():
                unfinished.append(folder)
                continue
            if not (folder / RESULT).exists():
                raise DamagedResult(f"{folder} has predictions but no {RESULT}.")
            result = read_result(folder)
            if finished.setdefault(result.id, result).record != result.record:
                other = finished[result.id].folder
                raise UserError(f"{other} and {folder} are two results of one run. Keep one.")
    return [finished[name] for name in sorted(finished)], unfinished


def _check_agreement(result: Result) -> None:
    """What the types cannot say: that the parts of the record agree with each other."""
    record, config, splits = result.record, result.config, result.splits
    if not all(isinstance(result.options(kind).get("name"), str) for kind in _KINDS):
        raise ValueError("a plugin has no name")
    scores: list[Iterable[str]] = [result.metrics, *(split["metrics"] for split in splits)]
    if any(set(metrics) != set(result.headings) for metrics in scores):
        raise ValueError("one of the task's metrics is missing")
    needed = "n", "bias", "mae" if config["task"] == "regression" else "accuracy"
    groups = (
        g for split in splits for values in split["subgroups"].values() for g in values.values()
    )
    if any(group.get(key) is None or not group["n"] for group in groups for key in needed):
        raise ValueError("a subgroup lacks its size, its bias or its error")
    if not all(isinstance(split["augmenter"].get("er", 0), int | float) for split in splits):
        raise ValueError("an expansion ratio is not a number")
    folds = 5 if config["protocol"] == "5fold" else result.n_folds
    expected = [(seed, fold) for seed in range(config["seeds"]) for fold in range(1, folds + 1)]
    if sorted((split["seed"], split["fold"]) for split in splits) != expected:
        raise ValueError("a split is missing or repeated")
    if not record.get("pooled") and result.metrics != summarise(splits):
        raise ValueError("its metrics are not the mean and deviation of its splits")
    if record.get("pooled") and any(v is not None for s in splits for v in s["metrics"].values()):
        raise ValueError("its metrics are pooled, not the mean of the metrics that its splits give")
    made_from = [] if result.origin == "imported" else config.get("made_from", [])
    if made_from != [source["id"] for source in result.sources]:
        raise ValueError("its sources are not the runs that it was made from")
    if result.origin not in (None, "imported") and not made_from:
        raise ValueError("it names no run that it was made from")
    # Ids cannot be edited unseen, and they say which runs were imported.
    if not result.imported and (config.get("imported") or any(map(is_imported, made_from))):
        raise ValueError("it was made from imported predictions, but is not marked so")
    taken = sorted(fold for source in result.sources for fold in source.get("folds", ()))
    if result.origin == "tuned" and taken != list(range(1, folds + 1)):
        raise ValueError("a fold has no cell, or several")
    if blocks := record.get("blocks"):
        defined = {name for name, spread in result.metrics.items() if spread["mean"] is not None}
        counts = {len(values) for values in blocks["left_out"].values()}
        if len(counts) > 1 or not defined.issuperset(blocks["left_out"]) or result.n_folds > 1:
            raise ValueError("its blocks do not fit its metrics")
    if record["validation"] != summarise_validation(record["splits"]):
        raise ValueError("its validation scores are not the mean and deviation of its splits")
    distributions = (split["distribution"] for split in splits if "distribution" in split)
    if any(found.keys() != DISTRIBUTION_METRICS.keys() for found in distributions):
        raise ValueError("a measure of its distributions is missing")
    if "method" in record and "method" not in config:
        raise ValueError("it describes a method that it does not name")
    for departure in sorted(set(record["departures"]) - {"tune", "faces"}):
        kind, _, name = departure.partition(".")
        if kind not in (*_KINDS, "train") or name not in result.options(kind):
            raise ValueError(f"its configuration lacks {departure}")


def reference_folder() -> Path:
    """Inside the package if it came as a wheel, or else in the clone that it is imported from."""
    here = Path(__file__).resolve().parent
    for folder in (here / "shipped", here.parents[1] / "leaderboards" / "results"):
        if folder.is_dir():
            return folder
    raise UserError("This copy of fbpbench lacks the project's results. Install it again.")


def located(path: Path, table: object = None) -> Path:
    """`reference:RUN` is the project's run that has this name, method, or end of an id. Of several,
    it is the one in `table`, which is a `Result.table`, and then the one that departs from nothing.
    Any other path is itself."""
    if not str(path).startswith(PREFIX):
        return path.expanduser()
    wanted, runs = str(path).removeprefix(PREFIX), sorted(reference_folder().glob("*/"))
    found = [run for run in runs if f"_{run.name}".endswith(f"_{wanted}")]
    if not found:
        named = (
            r
            for r in map(read_result, runs)
            if wanted in (r.record["name"], r.config.get("method"))
        )
        fitting = [run for run in named if table in (None, run.table)]
        found = [run.folder for run in [run for run in fitting if not run.departures] or fitting]
    if len(found) > 1:
        listed = indented_list(run.name for run in found)
        raise UserError(f"{path} could be any of these. Put one's id after the colon:{listed}")
    if not found:
        where = " on this dataset, task and split" if table else ""
        raise UserError(
            f"{path} is not one of the project's runs{where}. `fbpbench leaderboard --reference` "
            "lists them: put a method, a name or a value from its column Run after the colon."
        )
    return found[0]


def load_beside(run: Run, table: object) -> Result:
    """Open a run that is to be compared with those of a table."""
    return load(located(Path(run), table) if isinstance(run, str | PathLike) else run)
