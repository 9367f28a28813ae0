"""Carries out a run's splits, here or side by side in other processes."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stderr
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.runner.prepare import Experiment, Fold, prepare
from fbpbench.runner.split import run_split
from fbpbench.runner.stamp import code_stamp
from fbpbench.runner.workers import Options, Outcome, Processes, caught
from fbpbench.runner.writer import RunWriter
from fbpbench.storage.costs import FITTING, accounting, own_work
from fbpbench.storage.provenance.stamp import Stamp, changes


def carry_out(writer: RunWriter, fold: Fold, seed: int) -> Path:
    checkpoint = writer.checkpoint(fold.split.fold, seed)
    with own_work(FITTING, checkpoint.stem):
        split = run_split(writer.experiment, fold, seed, checkpoint)
    writer.save(split)
    return checkpoint


def side_by_side(writer: RunWriter, left: Sequence[tuple[Fold, int]], jobs: int) -> Iterator[int]:
    """Yields as each split finishes. A split that fails stops the others."""
    options = writer.experiment.config.given
    calls = [(options, writer.stamp, writer.work, fold.split.fold, seed) for fold, seed in left]
    with closing(Processes(min(jobs, len(left)))) as workers:
        for number, outcome in workers.map(_on_worker, calls):
            if outcome.error:
                raise UserError(outcome.error)
            yield number


_on_this_worker: list[Experiment] = []


@caught
def _on_worker(options: Options, stamp: Stamp, work: Path, fold: int, seed: int) -> Outcome:
    with accounting():
        if not _on_this_worker:
            with redirect_stderr(io.StringIO()):  # the first process has said it all
                _on_this_worker.append(prepare(resolve(Request.of(options))))
        (experiment,) = _on_this_worker
        if experiment.id != work.parents[1].name or changes(stamp, code_stamp(experiment)):
            raise UserError("The data or the code changed after the run began. Give it again.")
        carry_out(RunWriter(experiment, stamp, work), experiment.folds[fold - 1], seed)
    return Outcome()


def require_jobs(jobs: int, experiment: Experiment) -> None:
    if not (type(jobs) is int and jobs > 0):
        raise UserError(f"--jobs is how many splits run at a time, not {jobs!r}.")
    if jobs > 1 and experiment.config.from_objects:
        raise UserError(
            "Other processes cannot see your Python objects. Leave out jobs, or install them as "
            "plugins and give their names."
        )
