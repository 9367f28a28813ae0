"""Notes and progress on stderr: bars in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_SECONDS = 30

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    TextColumn("left"),
    TextColumn("{task.fields[detail]}", markup=False),
    console=_console,
    transient=True,
    redirect_stdout=False,
    refresh_per_second=2,
    speed_estimate_period=24 * 3600,  # a step may be a whole fold
)


@dataclass
class _Manner:
    bars: bool = True
    said: set[str] | None = None


_manner = _Manner()


def as_worker(bars: bool) -> None:
    """In a sweep, say each thing once, and draw no bars where several workers share a terminal."""
    _manner.bars, _manner.said = bars, _manner.said or set()


@contextmanager
def saying_once() -> Iterator[None]:
    """For several runs in one process, which would each say the same of their dataset."""
    before, _manner.said = _manner.said, _manner.said or set()
    try:
        yield
    finally:
        _manner.said = before


def note(message: str) -> None:
    if message not in (_manner.said or ()):
        _console.print(message)
    if _manner.said is not None:
        _manner.said.add(message)


def detail(text: str) -> None:
    """Show the latest figures of the innermost piece of work, beside its progress."""
    if _bars.tasks:
        _bars.update(_bars.tasks[-1].id, detail=text)


@contextmanager
def bar(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Show one piece of work. Yields a function that advances it. Bars nest.

    The time left comes from the steps after the first, which often does work for them all.
    """
    logged = time.monotonic()
    outermost, drawn = not _bars.tasks, _console.is_terminal and _manner.bars
    identity = _bars.add_task(label, total=total, completed=done, detail="")
    task = _bars.tasks[-1]

    def advance(amount: int) -> None:
        nonlocal logged
        _bars.advance(identity, amount)
        if not drawn and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            left = task.time_remaining
            _console.print(
                f"{label}: {task.completed:.0f}/{total}"
                + (f", {timedelta(seconds=left)} left" if left else "")
                + (f" ({task.fields['detail']})" if task.fields["detail"] else "")
            )

    try:
        with _bars if outermost and drawn else nullcontext():
            yield advance
    finally:
        _bars.remove_task(identity)
