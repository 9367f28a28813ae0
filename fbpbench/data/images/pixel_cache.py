"""Resized images, and whatever else is computed from each image, on disk. Each image is then
decoded once, and memory stays flat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fbpbench.api import Interpolation
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards

_FILES_A_PROCESS = 500
_AHEAD = 2  # the present batch and the next


class CachedPixels:
    """An `api.Pixels`, for use on a device."""

    def __init__(self, store: Shards, keys: Sequence[str], device: torch.device) -> None:
        self.store, self.keys, self.device = store, keys, device
        self._reader = ThreadPoolExecutor(1)
        self._coming: dict[tuple[int, ...], Future[Tensor]] = {}

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Tensor) -> Tensor:
        wanted = tuple(rows.tolist())
        begun = self._coming.pop(wanted, None)
        return begun.result() if begun else self._read(wanted)

    def read_ahead(self, rows: Tensor) -> None:
        if self.device.type == "cpu":  # the reader would take a core from the training
            return
        wanted = tuple(rows.tolist())
        self._coming[wanted] = self._reader.submit(self._read, wanted)
        self._coming = dict(list(self._coming.items())[-_AHEAD:])

    def _read(self, rows: Sequence[int]) -> Tensor:
        pixels = self.store.rows([self.keys[row] for row in rows])
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):  # a new thread would use the first card
                pixels = pixels.pin_memory()
        return pixels.permute(0, 3, 1, 2)


def cached_pixels(
    files: Sequence[Pinned], size: int, method: Interpolation, cache: Cache, device: torch.device
) -> CachedPixels:
    """Every split and every model that asks for this size shares the rows."""
    store = Shards(cache.path("pixels", digest(size, method, code_digest(decoding.batches))))
    by_key = {file.digest: file for file in files}

    def resize(keys: Sequence[str]) -> Iterator[Rows]:
        groups = decoding.chunks(keys, 16)
        batches = decoding.batches(
            ([by_key[key] for key in group] for group in groups), size, method
        )
        return zip(groups, (batch.permute(0, 2, 3, 1) for batch in batches), strict=True)

    store.fill(by_key, resize, "Resizing images")
    return CachedPixels(store, [file.digest for file in files], device)


def cached_rows(
    row: Callable[..., Tensor],
    folder: Path,
    label: str,
    files: Sequence[Pinned],
    *more: Sequence[Any],
) -> Tensor:
    """`row` is called for each file that has none yet, with the file and its items of `more`."""
    store = Shards(folder)
    calls = {call[0].digest: call for call in zip(files, *more, strict=True)}
    count = len(store.missing(calls))

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        rows = spread(row, [calls[key] for key in keys], count)
        return (([key], found[None]) for key, found in zip(keys, rows, strict=True))

    store.fill(calls, compute, label)
    return store.rows([file.digest for file in files])


def spread[T](
    function: Callable[..., T], calls: Sequence[Sequence[Any]], total: int
) -> Iterable[T]:
    """The result of each call, of which there are `total` to come.

    Much of the work on an image is Python's own, for which threads wait their turn. So many calls
    are shared among processes, which take some seconds to start.
    """
    workers = min(torch.get_num_threads(), 16, total // _FILES_A_PROCESS)
    if workers < 2:
        return decoding.ahead(lambda call: function(*call), calls)
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=10):
        processes = Parallel(workers, return_as="generator")
    results: Iterable[T] = processes(delayed(function)(*call) for call in calls)
    return results
