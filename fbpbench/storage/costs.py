"""What a run costs from an empty cache.

Cached work leaves a record of its time beside it. A run adds up the records of all that it uses,
whoever made it, and the time of its own uncached work.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from fbpbench.storage.files import digest, read_json, write_json

READING, FITTING = "Reading the data", "Fitting"

Bill = dict[str, dict[str, float]]
"""By stage, the seconds of each piece of work. Bills of one run can be merged piece by piece."""


@dataclass
class Stopwatch:
    """Its time leaves out that of the stopwatches which ran inside it."""

    began: float = field(default_factory=lambda: time.monotonic())

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began


@dataclass
class Ledger:
    own: Bill = field(default_factory=lambda: defaultdict(dict))
    used: dict[tuple[str, Path], set[str]] = field(default_factory=lambda: defaultdict(set))


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)
_stopwatch: ContextVar[Stopwatch | None] = ContextVar("stopwatch", default=None)


@contextmanager
def accounting() -> Iterator[None]:
    """Collect the costs of one run."""
    token = _ledger.set(Ledger())
    try:
        yield
    finally:
        _ledger.reset(token)


@contextmanager
def own_work(stage: str, piece: str) -> Iterator[None]:
    """Time work that is never cached."""
    with _timed() as stopwatch:
        yield
    if ledger := _ledger.get():
        ledger.own[stage][piece] = ledger.own[stage].get(piece, 0) + stopwatch.seconds


@contextmanager
def making(folder: Path, keys: Iterable[str]) -> Iterator[None]:
    """Time the work that puts these things into a folder of the cache."""
    with _timed() as stopwatch:
        yield
    if made := [key[:16] for key in keys]:
        with suppress(OSError):  # a read-only cache
            record = {"seconds": stopwatch.seconds, "keys": made}
            write_json(folder / f"cost-{uuid4().hex[:8]}.json", record)


def using(stage: str, folder: Path, keys: Iterable[str]) -> None:
    """Charge the run for cached things, once each."""
    if ledger := _ledger.get():
        ledger.used[stage, folder].update(key[:16] for key in keys)


def spent(seconds: float | None = None) -> float:
    """The time of the present work so far. A training that resumes gives what it had spent."""
    stopwatch = _stopwatch.get() or Stopwatch()
    if seconds is not None:
        stopwatch.began = time.monotonic() - seconds
    return stopwatch.seconds


def bill() -> Bill:
    """What the present run has cost so far."""
    ledger = _ledger.get() or Ledger()
    found = {stage: dict(pieces) for stage, pieces in ledger.own.items()}
    for (stage, folder), keys in ledger.used.items():
        records = filter(None, map(read_json, folder.glob("cost-*.json")))
        each = {key: r["seconds"] / len(r["keys"]) for r in records for key in r["keys"]}
        usual = sum(each.values()) / max(1, len(each))  # for work whose record a kill lost
        piece = digest(folder.parts[-2:])[:16]
        found.setdefault(stage, {})[piece] = sum(each.get(key, usual) for key in keys)
    return found


def by_stage(bills: Iterable[Bill]) -> dict[str, float]:
    """The seconds of each stage, from the bills of processes that each did a part of one run."""
    pieces: Bill = defaultdict(dict)
    for stage, own in (pair for bill in bills for pair in bill.items()):
        pieces[stage] |= {key: max(time, pieces[stage].get(key, 0)) for key, time in own.items()}
    totals = {stage: round(sum(own.values()), 1) for stage, own in pieces.items()}
    return {stage: seconds for stage, seconds in totals.items() if seconds}


@contextmanager
def _timed() -> Iterator[Stopwatch]:
    outer, began = _stopwatch.get(), time.monotonic()
    token = _stopwatch.set(stopwatch := Stopwatch())
    try:
        yield stopwatch
    finally:
        _stopwatch.reset(token)
        if outer:
            outer.began += time.monotonic() - began
