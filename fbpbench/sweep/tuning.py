"""Chooses between a grid's cells by their validation scores, fold by fold."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, cast, get_args

from fbpbench import progress
from fbpbench.analysis.derive.save import (
    Derived,
    backbones_together,
    save,
    source_of,
    total_seconds,
)
from fbpbench.api import Preset, UserError
from fbpbench.config.request import PathArgument, Request, check_name
from fbpbench.config.resolve import resolve
from fbpbench.data.record import GroundTruth
from fbpbench.errors import indented_list
from fbpbench.results.predictions import read_validation
from fbpbench.results.read import read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import ConfigRecord, Options
from fbpbench.runner.prepare import split_data
from fbpbench.runner.workers import Processes, ThisProcess
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.storage.files import shown_path
from fbpbench.sweep.coordinator import Done, Sweep
from fbpbench.sweep.grid import Grid, options_of, read_grid
from fbpbench.training.model_files import copy_model, load_seen, model_file, save_seen

_CAVEAT = "the validation images also chose the cell"
_MOST_NAMES, _MOST_LETTERS = 3, 60  # the result's folder is named after them


@using_cache()
def tune(
    grid: PathArgument, name: str | None = None, out: PathArgument | None = None, jobs: int = 1
) -> Result:
    """Run every cell of a sweep file, and save one result in which each fold has the cell that
    validated best on that fold. No test score takes part in the choice.

    The cells' own results stay in the cache, so a grid that grows runs only its new cells.
    """
    check_name(name)
    read, scratch = read_grid(Path(grid).expanduser()), Cache.default().path("runs", "tune")
    folder = Path(out or read.out or "results").expanduser()
    if scratch.resolve().is_relative_to(folder.resolve()):
        raise UserError(f"The cache is inside {folder}, so tables would show every cell. Move it.")
    return tune_grid(read, scratch, folder, name, jobs)


@using_cache()
@progress.saying_once()
def tune_grid(
    grid: Grid, scratch: Path, out: Path, name: str | None = None, jobs: int = 1
) -> Result:
    """The cells' own results go into `scratch`."""
    workers = Processes(min(jobs, len(grid.cells))) if jobs > 1 else ThisProcess()
    sweep = Sweep(grid, scratch, workers)
    with closing(workers):
        checked = sweep.check()
        _require_rivals(grid, checked)
        done = sweep.run(checked)
    if faults := sweep.faults(done):
        raise UserError(f"Some cells failed, so none was chosen:{indented_list(faults, 20)}")
    config = resolve(Request.of(options_of(done[0][0])))
    truth = split_data(config)
    cells = [read_result(scratch / outcome.id) for _, outcome in done]
    return save(replace(_chosen(cells, truth, name), grid=shown_path(grid.file)), truth, out)


def _require_rivals(grid: Grid, checked: Done) -> None:
    if len(checked) < 2:
        raise UserError("The grid has one cell, so there is nothing to choose. Use `fbpbench run`.")
    first, expected = checked[0]
    for cell, outcome in checked:
        if outcome.setting != expected.setting:
            raise UserError(
                "The cells must share their data, task, split, seeds and --train-fraction, but "
                f"these two do not:{indented_list(map(grid.describe, (first, cell)))}"
            )
        if not outcome.validates:
            raise UserError(
                f"This cell holds no images out for validation: {grid.describe(cell)}. "
                "Under --tune full, set train.patience above 0."
            )


def _chosen(cells: Sequence[Result], truth: GroundTruth, name: str | None) -> Derived:
    scores = {cell.id: _validation_by_fold(cell, cell.primary) for cell in cells}

    def standing(fold: int, cell: Result) -> float:
        if all(found[fold - 1] is None for found in scores.values()):  # too few images for PCC
            return -(_validation_by_fold(cell, "rmse")[fold - 1] or 0)
        score = scores[cell.id][fold - 1]
        return -math.inf if score is None else score

    answers, training, validation, winners = {}, {}, {}, {}
    for fold in range(1, cells[0].n_folds + 1):
        best = winners[fold] = max(cells, key=partial(standing, fold))
        tested, validated = truth.answers(best), read_validation(best.folder)
        for split in (split for split in best.splits if split["fold"] == fold):
            key = split["seed"], fold
            caveat = " and ".join(filter(None, [_CAVEAT, split.get("validation_caveat")]))
            training[key] = {**split, "validation_caveat": caveat}
            answers[key], validation[key] = tested[key], validated[key]
    sources = list(map(source_of, cells))
    for source in sources:
        source["validation"] = scores[source["id"]]
        source["folds"] = [fold for fold, best in winners.items() if best.id == source["id"]]
    return Derived(
        _merged_config(cells),
        name,
        answers,
        cells[0].record["data"]["labels_read"],
        backbones_together(list(winners.values()), max),
        sorted({key for cell in cells for key in cell.record["departures"]}),
        sources,
        training,
        validation,
        total_seconds(cells),
        partial(_copy_models, winners),
    )


def _validation_by_fold(cell: Result, metric: str) -> list[float | None]:
    """A metric on each fold's validation images, averaged over the seeds."""
    found = []
    for fold in range(1, cell.n_folds + 1):
        values = [(s["validation"] or {}).get(metric) for s in cell.splits if s["fold"] == fold]
        defined = [value for value in values if value is not None]
        found.append(round(fmean(defined), 7) if defined == values else None)
    return found


def _merged_config(cells: Sequence[Result]) -> ConfigRecord:
    configs = [cell.config for cell in cells]
    merged: dict[str, Any] = {
        **configs[0],
        "preset": min((config["preset"] for config in configs), key=get_args(Preset).index),
        "tune": "full" if all(config["tune"] == "full" for config in configs) else "frozen",
        "origin": "tuned",
        "made_from": [cell.id for cell in cells],
    }
    if len({config.get("method") for config in configs}) > 1:
        merged.pop("method", None)
    if len({cell.faces for cell in cells}) > 1:
        merged.pop("faces", None)  # each source says its own
    for kind in ("backbone", "augmenter", "head", "train"):
        merged[kind] = _merged_options(kind, [cell.options(kind) for cell in cells])
    return cast(ConfigRecord, merged)


def _merged_options(kind: str, each: Sequence[Options]) -> Options:
    """An option in which the cells differ becomes the list of its values."""
    values: dict[str, list[Any]] = {}
    for key, value in (pair for options in each for pair in options.items()):
        if value not in values.setdefault(key, []):
            values[key].append(value)
    merged = {key: found[0] if len(found) == 1 else found for key, found in values.items()}
    if names := values.get("name"):
        listed = " or ".join(names)
        too_long = len(names) > _MOST_NAMES or (len(names) > 1 and len(listed) > _MOST_LETTERS)
        merged["name"] = f"{len(names)} {kind}s" if too_long else listed
    return merged


def _copy_models(winners: Mapping[int, Result], version: Path) -> None:
    each = [load_seen(winner.folder) for winner in winners.values()]
    save_seen(version, replace(each[0], signatures={x for seen in each for x in seen.signatures}))
    for fold, winner in winners.items():
        for seed in range(winner.config["seeds"]):
            copy_model(model_file(winner.folder, fold, seed), version)
