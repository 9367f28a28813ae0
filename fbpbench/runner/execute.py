"""Runs an experiment's splits, and returns its result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fbpbench import progress
from fbpbench.config.registry import PLUGIN_KINDS
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.leaderboard.boards import finished_twin
from fbpbench.results.folder import locked_run
from fbpbench.results.read import Run, load, load_beside
from fbpbench.results.result import Result
from fbpbench.results.schema import PREDICTIONS
from fbpbench.results.statistics.comparison import Comparison
from fbpbench.results.statistics.significance import paired, require_comparable
from fbpbench.runner.final import fit_final, require_all_data
from fbpbench.runner.parallel import carry_out, require_jobs, side_by_side
from fbpbench.runner.prepare import Experiment, prepare
from fbpbench.runner.stamp import full_stamp
from fbpbench.runner.writer import RunWriter
from fbpbench.storage.cache import using_cache
from fbpbench.storage.costs import READING, accounting, own_work
from fbpbench.storage.provenance.stamp import Stamp


def run(
    *,
    twin: bool = True,
    against: Run | None = None,
    jobs: int = 1,
    final: bool = False,
    **options: Any,
) -> Result:
    """Run a method and return its result. The options are those of `fbpbench run`:

    >>> run(backbone="dit", augmenter="omega", set={"backbone.steps": 100})

    A plugin object can stand for a plugin's name, a torch module for a backbone, and a DataFrame
    with the columns `image` and `score` for a dataset:

    >>> run(dataset=ratings, backbone=network, head=MyHead(hidden=64))

    A run with an augmenter ends with a test against its twin, which is the same run without the
    augmenter. `twin=False` leaves that out, and `against` adds a test against any finished run.
    `jobs` is how many splits run side by side, each in a process of its own. `final=True` then
    fits one more model to all the data, which `predict`, `model` and `export` prefer.

    A mistake in the options or the data raises `fbpbench.api.UserError`.
    """
    with using_cache(), progress.saying_once():
        with accounting():
            experiment = prepared(options)
            require_jobs(jobs, experiment)
            if final:
                require_all_data(experiment)
            rivals = {"": _rival(against, experiment)} if against else {}
            result = execute(experiment, stamped(experiment), jobs)
        if (
            twin
            and experiment.config.augmenters.name != "none"
            and (own := _twin(experiment, result))
        ):
            rivals = {"its twin without the augmenter": own, **rivals}
        tests = [_tested(result, rival, role, experiment) for role, rival in rivals.items()]
        if final:  # last, since the plugins now see the labels that were tested
            fit_final(experiment, result)
    return load(replace(result, comparisons=tests), **_objects(options, experiment))


@own_work(READING, "data")
def prepared(options: Mapping[str, Any]) -> Experiment:
    return prepare(resolve(Request.of(options)))


@own_work("Starting", "stamp")
def stamped(experiment: Experiment) -> Stamp:
    return full_stamp(experiment)


def execute(experiment: Experiment, stamp: Stamp, jobs: int = 1) -> Result:
    writer = RunWriter(experiment, stamp)
    with locked_run(writer.run):
        if result := writer.earlier_result():
            return result
        left = writer.begin()
        total = len(experiment.folds) * len(experiment.seeds)
        if len(left) < total:
            progress.note(
                f"Resuming: {total - len(left)} of {total} splits are taken from earlier work."
            )
        if left:
            progress.note(str(experiment.context.hardware))
            _warm_up(experiment)  # first, so that it does not count in the splits' pace
        with progress.bar("Splits", total, total - len(left)) as advance:
            splits = (carry_out(writer, fold, seed) for fold, seed in left)
            for _ in side_by_side(writer, left, jobs) if min(jobs, len(left)) > 1 else splits:
                advance(1)
        return writer.finish()


@own_work("Starting", "models")
def _warm_up(experiment: Experiment) -> None:
    first, *others = (fold.pretraining for fold in experiment.folds)
    shared = {
        name: job
        for name, job in first.items()
        if all(name in other and other[name].key == job.key for other in others)
    }
    experiment.pipeline.warm_up(experiment.images, shared)


def _twin(experiment: Experiment, result: Result) -> Result | None:
    """With a frozen backbone it is nearly free, so it is run. Otherwise it is only looked for."""
    if experiment.config.request.tune == "full":
        return finished_twin(result)
    progress.note("Running its twin without the augmenter. --no-twin leaves that out.")
    with accounting():
        with own_work(READING, "data"):
            twin = prepare(experiment.config.twin())
        return execute(twin, stamped(twin))


def _rival(run: Run, experiment: Experiment) -> Result:
    """A run that cannot be compared is refused before anything is trained."""
    config, truth = experiment.config_record, experiment.truth
    table = config["dataset"]["name"], config["task"], truth.fingerprint(config["task"])
    rival = load_beside(run, table)
    require_comparable(table, rival.table)
    return rival


def _tested(result: Result, rival: Result, role: str, experiment: Experiment) -> Comparison:
    """A test part that is too small for the jackknife gets a bootstrap."""
    rival = rival.relocated()
    test, resampled = paired(result, rival, result.primary), None
    if test.why_no_verdict and (rival.folder / PREDICTIONS).exists():
        resampled = experiment.truth.bootstrap(result, rival, result.primary)
    return Comparison(result, rival, test, resampled, role)


def _objects(options: Mapping[str, Any], experiment: Experiment) -> dict[str, Any]:
    """What the user gave as Python objects, by kind of plugin."""
    objects = {k: v for k, v in options.items() if k in PLUGIN_KINDS and not isinstance(v, str)}
    if "dataset" in objects and experiment.config.dataset.found.versions:
        del objects["dataset"]  # an installed plugin, or a DataFrame, which `folder` has read
    return objects
