"""Changes to a run's folder as a whole. `result.json` is always written last."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.results.read import PREDICTIONS, REPORT, RESULT, DamagedResult, Result, read_result
from fbpbench.storage.cache import locked
from fbpbench.storage.files import write_bytes, write_json
from fbpbench.storage.stamp import Stamp

_IGNORED = b"/.*\n/models/\n/unfinished/\n/superseded/\n/report.html\n"


@contextmanager
def taken(run: Path) -> Iterator[None]:
    with locked(run / ".lock", "this run"):
        write_bytes(run / ".gitignore", _IGNORED)
        yield


def finished_stamp(run: Path) -> Stamp | None:
    if (run / RESULT).exists() and (run / PREDICTIONS).exists():
        with suppress(DamagedResult):
            return dict(read_result(run).record["stamp"])
    return None


def named(run: Path, name: str | None) -> Result:
    """A finished run, under a new name if one is given."""
    result = read_result(run)
    if name is None or name == result.record["name"]:
        return result
    write_json(run / RESULT, {**result.record, "name": name})
    return read_result(run)


def set_aside(run: Path) -> None:
    """A finished run moves under `superseded`. Half a run is of no use, and is deleted."""
    (run / "unfinished").mkdir(exist_ok=True)  # so that a kill here leaves an unfinished run
    if (run / RESULT).exists():
        earlier = len(list(run.glob("superseded/*")))
        home = run / "superseded" / f"{earlier + 1}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
        home.mkdir(parents=True)
        for name in (RESULT, PREDICTIONS, REPORT, "models"):
            with suppress(FileNotFoundError):
                (run / name).rename(home / name)
        progress.note(f"The earlier result is kept in {home}.")
    for stale in (*(run / "unfinished").iterdir(), *run.glob("models/*")):
        stale.unlink()


def receive(run: Path, files: Mapping[str, bytes]) -> None:
    """Put a run that another machine made in place."""
    if odd := [name for name in files if not (run / name).resolve().is_relative_to(run.resolve())]:
        raise UserError(f"A worker sent {odd[0]!r}, which is outside the run's folder.")
    with taken(run):
        set_aside(run)
        for name in sorted(files, key=lambda name: name == RESULT):
            write_bytes(run / name, files[name])
        shutil.rmtree(run / "unfinished")
