"""What a worker does with one cell. Each function returns its failure, and never raises it."""

from collections.abc import Sequence

from fbpbench.api import UserError
from fbpbench.config.request import Request
from fbpbench.config.resolve import Config, resolve
from fbpbench.runner.workers import Options, Outcome, caught
from fbpbench.storage.cache import using_cache
from fbpbench.storage.costs import accounting
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.stamp import Stamp, changes


@caught
def check(options: Options, listing: bool) -> Outcome:
    from fbpbench.runner.dry_run import list_stages
    from fbpbench.runner.prepare import prepare

    with using_cache():
        experiment = prepare(resolve(Request.of(options)), dry=listing)
        stages, config = list_stages(experiment) if listing else (), experiment.config_record
        data = (
            config["dataset"],
            digest(experiment.dataset.digests),
            experiment.truth.fingerprint(config["task"]),
        )
        setting = *data, config["task"], config["seeds"], config.get("train_fraction")
        validates = config["tune"] == "frozen" or bool(config["train"].get("patience"))
        twin = _twin(experiment.config) if config["tune"] == "frozen" else None
        return Outcome(
            experiment.id, stages=stages, setting=setting, validates=validates, twin=twin
        )


@caught
def run(options: Options, expected: str, finished: Stamp | None) -> Outcome:
    """`finished` is the stamp of the whole result that the caller has under the id `expected`."""
    from fbpbench.runner.execute import execute, prepared, stamped

    with using_cache(), accounting():
        experiment = prepared(options)
        if experiment.id != expected:
            raise UserError("Its data or files have changed since the sweep checked them.")
        stamp = stamped(experiment)
        if finished and not changes(finished, stamp):
            return Outcome(experiment.id, skipped=True)
        return Outcome(execute(experiment, stamp).id)


def _twin(config: Config) -> tuple[Sequence[str], str] | None:
    if config.augmenters.name == "none":
        return None
    return ["augmenter", *(member.name for member in config.augmenters.members)], config.faces
