"""A run's folder holds versions of one run, each made with its own code, weights or hardware.

The current version lies at the top, half-done ones under `unfinished`, and earlier ones under
`superseded`. A version takes the top only when it is whole, and no version is ever deleted.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.results.predictions import Predictions, write_predictions, write_validation
from fbpbench.results.read import read_result
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    MODELS,
    PREDICTIONS,
    REPORT,
    RESULT,
    SUPERSEDED,
    UNFINISHED,
    Record,
)
from fbpbench.storage.cache import locked
from fbpbench.storage.files import (
    checksums,
    content_digest,
    digest,
    move,
    read_json,
    write_bytes,
    write_json,
)
from fbpbench.storage.provenance.stamp import Stamp

# Each score of known predictions is an equation in the labels, so enough runs give the labels away.
_PRIVATE = f"/*\n!/{RESULT}\n".encode()
_PUBLIC = _PRIVATE + f"!/{PREDICTIONS}\n".encode()
_CHECKSUMS = ".checksums.json"
_INCOMING, _OUTGOING = Path(UNFINISHED, "incoming"), Path(UNFINISHED, "outgoing")


@contextmanager
def locked_run(run: Path) -> Iterator[None]:
    """Keep other processes out of the run's folder."""
    with locked(run / ".lock", "this run"):
        if not (run / ".gitignore").exists():
            write_bytes(run / ".gitignore", _PRIVATE)
        _complete_swap(run)
        yield


def versions(run: Path) -> list[Path]:
    """The folder of each version, the current one first."""
    return [run, *sorted(run.glob(f"{SUPERSEDED}/*/")), *sorted(run.glob(f"{UNFINISHED}/*/"))]


def new_version(run: Path) -> Path:
    return run / UNFINISHED / uuid4().hex[:8]


def finish(
    run: Path,
    version: Path,
    record: Mapping[str, Any],
    predictions: Predictions,
    validation: Predictions | None,
) -> None:
    """Complete a version whose models are written, and move it to the top."""
    write_predictions(version, predictions)
    if validation and record["validation"]:
        write_validation(version, validation)
    whole = {**record, "finished": datetime.now(UTC).isoformat(timespec="seconds")}
    whole = {key: whole[key] for key in Record.__annotations__ if key in whole}
    write_json(version / MODELS / _CHECKSUMS, _checksums(version, whole))
    write_json(version / RESULT, whole)
    make_current(run, version)


def whole_stamp(version: Path) -> Stamp | None:
    """The version's stamp, if it is finished and none of its files is lost or damaged."""
    with suppress(UserError, FileNotFoundError):
        if (expected := read_json(version / MODELS / _CHECKSUMS)) and isinstance(expected, dict):
            record = read_result(version).record
            if expected.items() <= _checksums(version, record).items():  # a final model comes later
                return record["stamp"]
    return None


def make_current(run: Path, version: Path) -> None:
    """Move a whole version to the top. What was there goes under `superseded`. Git takes the
    predictions only if the labels are public."""
    ignored = _PUBLIC if read_result(version).record["data"].get("public_labels") else _PRIVATE
    if (run / ".gitignore").read_bytes() != ignored:
        write_bytes(run / ".gitignore", ignored)
    if version != run:
        (run / _OUTGOING).mkdir(parents=True, exist_ok=True)
        move(version, run / _INCOMING)
        _complete_swap(run)


def renamed(run: Path, name: str | None) -> Result:
    """The run's result, under a new name if one is given."""
    result = read_result(run)
    if name is None or name == result.record["name"]:
        return result
    write_json(run / RESULT, {**result.record, "name": name})
    return read_result(run)


def files_of(run: Path) -> dict[str, bytes]:
    """The current version, for `receive` on another machine."""
    paths = [*(run / MODELS).iterdir(), run / PREDICTIONS, run / RESULT]
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in paths}


def receive(run: Path, files: Mapping[str, bytes]) -> None:
    version = new_version(run)
    for name in files:
        if not (version / name).resolve().is_relative_to(version.resolve()):
            raise UserError(f"A worker sent {name!r}, which is outside the run's folder.")
    with locked_run(run):
        for name, content in files.items():
            write_bytes(version / name, content)
        make_current(run, version)


def _checksums(version: Path, record: Mapping[str, Any]) -> dict[str, str]:
    return checksums(version / MODELS) | {
        PREDICTIONS: content_digest(version / PREDICTIONS),
        RESULT: digest({**record, "name": None}),
    }


def _complete_swap(run: Path) -> None:
    """Every step is one rename, so a swap that was killed goes on from where it stopped."""
    incoming, outgoing = run / _INCOMING, run / _OUTGOING
    if not incoming.exists():
        return
    if outgoing.exists():
        _move_each(run, outgoing, RESULT, PREDICTIONS, REPORT, MODELS)
        if any(outgoing.iterdir()):
            home = run / SUPERSEDED / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
            home.parent.mkdir(exist_ok=True)
            move(outgoing, home)
            progress.note(f"The earlier result is kept in {home}.")
        else:
            outgoing.rmdir()
    _move_each(incoming, run, MODELS, REPORT, PREDICTIONS, RESULT)
    shutil.rmtree(incoming)  # only the training checkpoints of finished splits can be left
    with suppress(OSError):  # it holds other half-done versions
        (run / UNFINISHED).rmdir()


def _move_each(source: Path, target: Path, *names: str) -> None:
    for name in names:
        with suppress(FileNotFoundError):
            move(source / name, target / name)
