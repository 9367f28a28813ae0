"""Workers on a Dask cluster. Each takes one cell at a time, and sends its files back."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.config.request import Request, path_of
from fbpbench.config.resolve import resolve
from fbpbench.results.folder import files_of
from fbpbench.runner.workers import Call, Options, Outcome, Work, caught
from fbpbench.storage.cache import Cache
from fbpbench.sweep import cells

_ONE_CELL = threading.Lock()  # torch's generator belongs to the whole process


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            raise UserError('--scheduler needs Dask: pip install "dask[distributed]".') from error
        try:
            self._client: Any = Client(address, timeout=20, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UserError(f"No Dask scheduler answers at {address}: {error}") from error

    def map(self, work: Work, calls: Sequence[Call]) -> Iterator[tuple[int, Outcome]]:
        """Each call's number and outcome, as they finish. Workers may come and go."""
        waiting, told = list(enumerate(calls)), False
        running: dict[Any, tuple[int, str]] = {}
        while waiting or running:
            workers = self._client.nthreads()
            if not workers and not told:
                progress.note("Waiting for a worker to join the scheduler.")
            told = not workers
            for worker in sorted(workers.keys() - {worker for _, worker in running.values()}):
                if waiting:
                    number, call = waiting.pop(0)
                    # If this worker dies, Dask gives the cell to another.
                    where = {"workers": [worker], "allow_other_workers": True, "pure": False}
                    future = self._client.submit(_on_worker, _Errand(work, call), **where)
                    running[future] = number, worker
            done = [future for future in running if future.done()]
            for future in done:
                number, _ = running.pop(future)
                try:
                    outcome = future.result()
                except Exception as error:  # such as a cell that kills every worker it meets
                    outcome = Outcome(error=f"{type(error).__name__}: {error}")
                future.release()
                yield number, outcome
            time.sleep(0 if done else 0.2)

    def close(self) -> None:
        self._client.close()


class _Errand:
    """Opaque to Dask, which would otherwise look for tasks inside the options."""

    def __init__(self, work: Work, call: Call) -> None:
        self.work, self.options, self.others = work, _absolute(call[0]), call[1:]


def _absolute(options: Options) -> Options:
    """A worker has its own current folder."""
    found: dict[str, Any] = {
        key: str(path_of(options[key])) for key in ("data_dir", "split_file") if key in options
    }
    with suppress(UserError):  # the worker reports it
        found["set"] = dict(options["set"])
        for plugin in resolve(Request.of(options)).plugins:
            owner = plugin.name if plugin.found.kind == "backbone" else plugin.found.kind
            found["set"] |= {f"{owner}.{key}": path for key, path in plugin.paths.items()}
    return {**options, **found}


@caught
def _on_worker(errand: _Errand) -> Outcome:
    import torch
    from distributed import get_worker

    out = Cache.default().path("runs", "")
    with _ONE_CELL, free_gpu(errand.options.get("device", "auto")) as device:
        torch.set_num_threads(get_worker().state.nthreads)
        progress.as_worker(bars=False)
        outcome = errand.work({**errand.options, "device": device, "out": out}, *errand.others)
    if errand.work is not cells.run or outcome.error or outcome.skipped:
        return outcome
    return replace(outcome, files=files_of(out / outcome.id))


@contextmanager
def free_gpu(device: str) -> Iterator[str]:
    """Waits for a GPU that no other worker on this machine is using, and holds it."""
    import torch

    if device not in ("auto", "cuda") or not torch.cuda.is_available():
        yield device
        return
    while True:
        for index in range(torch.cuda.device_count()):
            name = f"fbpbench-{torch.cuda.get_device_properties(index).uuid}.lock"
            with suppress(Timeout), FileLock(Path(tempfile.gettempdir(), name), 0.5, mode=0o666):
                try:
                    yield f"cuda:{index}"
                finally:
                    torch.cuda.empty_cache()
                return
