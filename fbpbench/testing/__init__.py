"""Tests a plugin against its contract. `fbpbench plugins check` runs the same checks."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.config.request import PathArgument, Settings, path_of
from fbpbench.errors import blaming, indented_list, unknown
from fbpbench.testing.checks import CHECKS, Bench, Finding


def check_plugin(
    kind: str, name: object, set: Settings = (), data_dir: PathArgument | None = None
) -> None:
    """Raise AssertionError unless a plugin passes every check, at the preset demo.

    `name` is an installed plugin's name, or a plugin object.

    >>> check_plugin("head", "mlp", set={"head.hidden": 8})
    """
    __tracebackhide__ = True
    if faults := [
        f"{claim}: {fault}" for claim, fault in findings(kind, name, set, data_dir) if fault
    ]:
        raise AssertionError(f"The {kind} {name!r} breaks its contract:{indented_list(faults)}")


def findings(
    kind: str, name: object, settings: Settings, data_dir: PathArgument | None
) -> Iterator[Finding]:
    if kind not in CHECKS:
        raise unknown("kind", kind, CHECKS)
    if data_dir is not None and kind != "dataset":
        raise UserError(f"A {kind} is checked on the demo data, so leave out --data-dir.")
    choice = choose_one(kind, name, "demo", settings)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with blaming(choice.title):
                bench = Bench(Path(scratch), path_of(data_dir))
                yield from CHECKS[kind](choice, bench)
        except UserError as error:
            yield "runs, with the right shapes and ranges", str(error)
