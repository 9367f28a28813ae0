"""Tests a plugin against its contract. `fbpbench plugins check` runs the same checks."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.config.request import PathArgument, Settings, path_of
from fbpbench.errors import blaming, indented_list, unknown
from fbpbench.testing.bench import Bench
from fbpbench.testing.checks import CHECKS, Finding, method_findings


def check_plugin(
    kind: str,
    name: object,
    set: Settings = (),
    data_dir: PathArgument | None = None,
    dataset: str | None = None,
) -> None:
    """Raise AssertionError unless a plugin passes every check, at the preset demo.

    `name` is an installed plugin's name, or a plugin object. A dataset is read from `data_dir`.
    Any other plugin is checked on the demo data, or on some of `dataset` in `data_dir`.

    >>> check_plugin("head", "mlp", set={"head.hidden": 8})
    """
    __tracebackhide__ = True
    if faults := [
        f"{claim}: {fault}"
        for claim, fault in findings(kind, name, set, data_dir, dataset)
        if fault
    ]:
        raise AssertionError(f"The {kind} {name!r} breaks its contract:{indented_list(faults)}")


def findings(
    kind: str,
    name: object,
    settings: Settings,
    data_dir: PathArgument | None,
    dataset: str | None = None,
) -> Iterator[Finding]:
    if kind == "method":
        yield from method_findings(str(name), settings)
        return
    if kind not in CHECKS:
        raise unknown("kind", kind, [*CHECKS, "method"])
    if kind == "dataset" and dataset:
        raise UserError("A dataset is checked on its own data, so leave out --dataset.")
    choice = choose_one(kind, name, "demo", settings)
    with tempfile.TemporaryDirectory() as scratch:
        source = dataset or ("folder" if data_dir else "demo")
        try:
            with blaming(choice.title):
                yield from CHECKS[kind](choice, Bench(Path(scratch), path_of(data_dir), source))
        except UserError as error:
            yield "runs, with the right shapes and ranges", str(error)
