"""What a worker does with one cell. Each function returns its failure, and never raises it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec

from fbpbench.api import UserError
from fbpbench.config.request import Request
from fbpbench.config.resolve import Config, resolve
from fbpbench.storage.cache import using_cache
from fbpbench.storage.costs import accounting
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.stamp import Stamp, changes

Arguments = ParamSpec("Arguments")
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    id: str = ""
    error: str | None = None
    skipped: bool = False
    stages: Sequence[tuple[Any, ...]] = ()
    setting: object = None
    """What cells must share to be rivals: the data, the split, the seeds and the training share."""
    validates: bool = True
    twin: tuple[Sequence[str], str] | None = None
    """If it has a twin to run: what its augmenters' options begin with, and its framing."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """The run's folder, where the caller cannot see it."""


def caught(work: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    @wraps(work)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        try:
            return work(*args, **kwargs)
        except (UserError, OSError) as error:
            return Outcome(error=str(error))
        except (Exception, SystemExit) as error:
            return Outcome(error=f"{type(error).__name__}: {error}")

    return attempt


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
