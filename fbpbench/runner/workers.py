"""Workers on this machine, for a sweep's cells or a run's splits. Each is a process, so a crash
costs one piece of work."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from fbpbench import progress
from fbpbench.api import UserError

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


def caught[**Arguments](work: Callable[Arguments, Outcome]) -> Callable[Arguments, Outcome]:
    @wraps(work)
    def attempt(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        try:
            return work(*args, **kwargs)
        except (UserError, OSError) as error:
            return Outcome(error=str(error))
        except (Exception, SystemExit) as error:
            return Outcome(error=f"{type(error).__name__}: {error}")

    return attempt


Work = Callable[..., Outcome]
Call = tuple[Any, ...]  # a cell's options, then the other arguments


class ThisProcess:
    """One cell at a time, with no process to start."""

    def map(self, work: Work, calls: Sequence[Call]) -> Iterator[tuple[int, Outcome]]:
        return enumerate(work(*call) for call in calls)

    def close(self) -> None:
        pass


class Processes:
    def __init__(self, jobs: int) -> None:
        self._pools: list[ProcessPoolExecutor | None] = [None] * jobs

    def map(self, work: Work, calls: Sequence[Call]) -> Iterator[tuple[int, Outcome]]:
        """Each call's number and outcome, as they finish."""
        waiting, idle = list(enumerate(calls)), list(range(len(self._pools)))
        running: dict[Future[Outcome], tuple[int, int]] = {}
        while waiting or running:
            while waiting and idle:
                (number, call), slot = waiting.pop(0), idle.pop(0)
                running[self._pool(slot).submit(_on_own_gpu, slot, work, *call)] = number, slot
            # On Windows, Ctrl-C cannot interrupt a wait that has no limit.
            for future in wait(running, 0.5, FIRST_COMPLETED).done:
                number, slot = running.pop(future)
                idle.append(slot)
                if isinstance(future.exception(), BrokenProcessPool):
                    self._pools[slot] = None
                    yield number, Outcome(error="Its process died, perhaps for lack of memory.")
                else:
                    yield number, future.result()

    def close(self) -> None:
        for pool in filter(None, self._pools):
            # `kill_workers` would return while they may still hold their locks.
            for worker in list(pool._processes.values()):
                worker.kill()  # a run resumes from wherever it is stopped
            pool.shutdown()
        self._pools = [None] * len(self._pools)

    def _pool(self, slot: int) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        pool = self._pools[slot] or ProcessPoolExecutor(1, context, _begin, (len(self._pools),))
        self._pools[slot] = pool
        return pool


def _begin(jobs: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    import torch

    torch.set_num_threads(max(1, torch.get_num_threads() // jobs))
    progress.as_worker(bars=jobs == 1)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _on_own_gpu(slot: int, work: Work, options: Options, *others: Any) -> Outcome:
    import torch

    if options.get("device", "auto") in ("auto", "cuda") and torch.cuda.is_available():
        options = {**options, "device": f"cuda:{slot % torch.cuda.device_count()}"}
    return work(options, *others)
