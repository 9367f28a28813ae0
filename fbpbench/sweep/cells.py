"""What a worker does with one cell. Each function returns its failure, and never raises it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ParamSpec

from fbpbench.api import UserError
from fbpbench.config.resolve import Request, resolve
from fbpbench.storage.stamp import Stamp, changes

Arguments = ParamSpec("Arguments")
Options = Mapping[str, Any]


@dataclass(frozen=True)
class Outcome:
    id: str = ""
    error: str | None = None
    skipped: bool = False
    stages: Sequence[tuple[Any, ...]] = ()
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

    prepared = prepare(resolve(Request.of(options)))
    return Outcome(prepared.id, stages=list_stages(prepared) if listing else ())


@caught
def run(options: Options, expected: str, finished: Stamp | None) -> Outcome:
    """`finished` is the stamp of the result that the caller already has under that id."""
    from fbpbench.runner.execute import execute, start
    from fbpbench.runner.prepare import prepare

    prepared = prepare(resolve(Request.of(options)))
    if prepared.id != expected:
        raise UserError("Its data or files are not those that were checked when the sweep began.")
    started = start(prepared)
    if finished and not changes(finished, started.stamp):
        return Outcome(prepared.id, skipped=True)
    return Outcome(execute(prepared, started).id)
