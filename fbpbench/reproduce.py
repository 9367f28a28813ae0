"""Makes a finished result again with today's code, and measures how far it moves."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fbpbench.analysis.apply.evaluate import evaluate
from fbpbench.analysis.derive.ensemble import ensemble
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument, Request
from fbpbench.config.resolve import resolve
from fbpbench.leaderboard.formats.table import Table
from fbpbench.results import wording
from fbpbench.results.command import run_options, source_options
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import ConfigRecord, Summary
from fbpbench.runner.execute import run as run_method
from fbpbench.sweep.grid import read_grid
from fbpbench.sweep.tuning import tune_grid

TOLERANCE = 0.0005


@dataclass(frozen=True, repr=False)
class Rerun:
    result: Result
    metrics: Summary
    """Those of the new run."""
    moves: list[float]
    """How far each prediction moved. A class that changed counts as 1."""
    surroundings: dict[str, tuple[str, str]]
    """The libraries and the hardware that differ, each as it was then and as it is now."""

    def moved(self, metric: str) -> float | None:
        before, now = self.result.metrics[metric]["mean"], self.metrics[metric]["mean"]
        return None if before is None or now is None else now - before

    @property
    def reproduced(self) -> bool:
        """Whether PCC or accuracy stayed within `TOLERANCE`, or else every prediction did."""
        change = self.moved(self.result.primary)
        return (max(self.moves) if change is None else abs(change)) <= TOLERANCE

    def __repr__(self) -> str:
        rows = [
            [
                heading,
                *(
                    wording.figure(scores[name]["mean"])
                    for scores in (self.result.metrics, self.metrics)
                ),
                wording.signed(self.moved(name)),
            ]
            for name, heading in self.result.headings.items()
        ]
        count = len(self.moves)
        moved = f"{sum(map(bool, self.moves)):,} of {count:,} predictions moved"
        if any(self.moves) and self.result.config["task"] == "regression":
            moved += (
                f", by {sum(self.moves) / count:.4f} on average and {max(self.moves):.4f} at most"
            )
        verdict = "reproduces" if self.reproduced else "does not reproduce"
        notes = [f"{moved}.", f"Today's code {verdict} the score within {TOLERANCE}."]
        if self.surroundings and not self.reproduced:
            changes = (
                f"{name} {old} is now {new}" for name, (old, new) in self.surroundings.items()
            )
            notes.append(f"These differ, and may round otherwise: {', '.join(changes)}.")
        title = f"Run again: {self.result.command}"
        return Table(title, ["", "Recorded", "Now", "Change"], rows, notes).text()


def rerun(
    run: Run, data_dir: PathArgument | None = None, split_file: PathArgument | None = None
) -> Rerun:
    """Carry out a result's command in a temporary folder. The cache is used as in any run."""
    result = load(run)
    if result.command is None:
        raise UserError(f"No command makes {result.folder}, so it cannot be run again.")
    before = result.predictions
    places = {
        key: path for key, path in (("data_dir", data_dir), ("split_file", split_file)) if path
    }
    with TemporaryDirectory() as out:
        again = _again(result, places, Path(out))
        if again.table != result.table:
            raise UserError("Today's code makes another split of this data, so nothing compares.")
        both = before.merge(again.predictions, on=["seed", "fold", "image"])
    old, new = both["prediction_x"], both["prediction_y"]
    moves = (old - new).abs() if result.config["task"] == "regression" else old != new
    then, now = _surroundings(result), _surroundings(again)
    changed = {name: (was, now[name]) for name, was in then.items() if now.get(name, was) != was}
    return Rerun(result, again.metrics, moves.astype(float).tolist(), changed)


def _surroundings(result: Result) -> dict[str, str]:
    hardware = result.record.get("stamp", {}).get("hardware")
    return result.record.get("versions", {}) | ({"hardware": str(hardware)} if hardware else {})


def _again(result: Result, places: dict[str, Any], out: Path) -> Result:
    record = result.record
    options = run_options(result.config, record["departures"], None, record["data"].get("folder"))
    options |= places
    if result.origin is None:
        return _run(options, result.config, out)
    if result.origin == "tuned":
        grid = read_grid(Path(record["grid"]))
        cells = [cell | places for cell in grid.cells]
        return tune_grid(replace(grid, cells=cells), out / "cells", out)
    if result.origin == "ensemble":
        runs = [_run(source_options(s) | places, s["config"], out) for s in result.sources]
        return ensemble(runs, options.get("data_dir"), options.get("split_file"), out=out)
    (source,) = result.sources
    trained = _run(source_options(source), source["config"], out)
    own = {key: value for key, value in options["set"].items() if key.startswith("dataset.")}
    return evaluate(trained, options["dataset"], options.get("data_dir"), own, out=out).saved


def _run(options: dict[str, Any], recorded: ConfigRecord, out: Path) -> Result:
    """A command leaves out the preset's values, which a later version may have changed."""
    now: Any = resolve(Request.of(options)).record(recorded["seeds"])
    before: Any = recorded
    changed = [
        f"{kind}.{name}"
        for kind in ("dataset", "backbone", "augmenter", "head", "train")
        for name in sorted(now[kind].keys() | before[kind].keys())
        if now[kind].get(name) != before[kind].get(name)
    ]
    if changed:
        raise UserError(
            f"The command now gives other values to {', '.join(changed)}, because the preset or a "
            "file has changed. The changelog says which options bring back an earlier preset."
        )
    return run_method(twin=False, out=out, **options)
