"""Cached rows of numbers, one for each image: its features, its resized pixels or its signature."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.storage import costs
from fbpbench.storage.cache import locked
from fbpbench.storage.files import content_digest, digest, read_json, replacing, write_json

SHARD_ROWS = 512

Rows = tuple[Sequence[str], Tensor]
"""Some keys, and a row for each."""


class Shards:
    """A row is found by a key, which is its image's hash. Rows lie in files, called shards, that
    are written once, so processes can share the folder. Only the keys stay in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: dict[str, tuple[Path, int]] = {}
        self._blank = torch.empty(0)  # no rows, but their shape and type

    def missing(self, keys: Iterable[str]) -> list[str]:
        """The keys that have no row. A shard's checksum is tested when it is first needed, and the
        rows of a damaged shard count as missing."""
        wanted = dict.fromkeys(key for key in keys if key not in self._places)
        for shard in sorted(self.folder.glob("rows-*.bin")) if wanted else ():
            index = read_json(shard.with_suffix(".json")) or {}
            if any(key in wanted and key not in self._places for key in index.get("keys", ())):
                described = index["keys"], index.get("dtype", ""), index.get("shape", ())
                if index.get("checksum") == digest(*described, content_digest(shard)):
                    self._enter(shard, *described)
        return [key for key in wanted if key not in self._places]

    def fill(
        self, keys: Iterable[str], compute: Callable[[Sequence[str]], Iterable[Rows]], label: str
    ) -> None:
        """Compute the missing rows, a shard at a time. `compute` may leave keys out."""
        keys = list(keys)
        costs.using(label, self.folder, keys)
        if not (missing := self.missing(keys)):
            return
        with locked(self.folder / ".lock", "these images"):
            missing = self.missing(missing)  # another process may have made them meanwhile
            with progress.bar(label, len(missing)) as advance:
                for start in range(0, len(missing), SHARD_ROWS):
                    part = missing[start : start + SHARD_ROWS]
                    shard = self.folder / f"rows-{digest(part)[:16]}.bin"
                    with costs.making(self.folder, part):
                        self._write(shard, compute(part), advance)

    def rows(self, keys: Sequence[str]) -> Tensor:
        """The rows of keys that are not missing, in the order asked."""
        rows = self._blank.new_empty(len(keys), *self._blank.shape[1:])
        by_shard = defaultdict(list)
        for target, key in zip(rows.numpy(), keys, strict=True):
            shard, row = self._places[key]
            by_shard[shard].append((row, target))
        for shard, wanted in by_shard.items():
            try:
                with shard.open("rb") as file:
                    for row, target in wanted:
                        file.seek(row * target.nbytes)
                        if file.readinto(target.data) != target.nbytes:
                            raise EOFError
            except (FileNotFoundError, EOFError) as error:
                raise UserError(
                    f"The cache file {shard} was deleted or cut short while it was in use. "
                    "Give the command again."
                ) from error
        return rows

    def _write(self, shard: Path, batches: Iterable[Rows], advance: Callable[[int], None]) -> None:
        remaining = iter(batches)
        if (first := next(remaining, None)) is None:
            return
        keys, content = list[str](), hashlib.sha256()
        with replacing(shard) as temporary, temporary.open("wb") as file:
            for names, rows in chain([first], remaining):
                data = rows.numpy().tobytes()
                file.write(data)
                content.update(data)
                keys += names
                advance(len(names))
        dtype, shape = str(rows.dtype).removeprefix("torch."), list(rows.shape[1:])
        checksum = digest(keys, dtype, shape, content.hexdigest())
        index = {"keys": keys, "dtype": dtype, "shape": shape, "checksum": checksum}
        write_json(shard.with_suffix(".json"), index)
        self._enter(shard, keys, dtype, shape)

    def _enter(self, shard: Path, keys: Sequence[str], dtype: str, shape: Sequence[int]) -> None:
        self._places.update((key, (shard, row)) for row, key in enumerate(keys))
        self._blank = torch.empty(0, *shape, dtype=getattr(torch, dtype))
