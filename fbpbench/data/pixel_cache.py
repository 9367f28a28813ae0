"""Resized images on disk, so that training decodes each once and memory stays flat."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.api import ImageFile, Interpolation
from fbpbench.data import images
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import digest, replacing, write_json

_SHARD = 1024

Place = tuple[Path, int]  # a shard, and a row of it


@dataclass(frozen=True)
class StoredPixels:
    places: Sequence[Place]
    size: int

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch = torch.empty(len(rows), self.size, self.size, 3, dtype=torch.uint8)
        by_shard = defaultdict(list)
        for target, row in zip(batch.numpy(), rows.tolist(), strict=True):
            shard, index = self.places[row]
            by_shard[shard].append((index, target))
        for shard, wanted in by_shard.items():
            with shard.open("rb") as file:
                for index, target in wanted:
                    file.seek(index * target.nbytes)
                    if file.readinto(target.data) != target.nbytes:
                        raise OSError(f"{shard} was cut short while in use. Run the command again.")
        return batch.permute(0, 3, 1, 2)


def stored_pixels(
    files: Sequence[ImageFile], keys: Sequence[str], size: int, method: Interpolation, cache: Cache
) -> StoredPixels:
    """`keys` are the files' content hashes, so every split and every model shares the rows."""
    folder = cache.path("pixels", digest(size, method, images.VERSION))
    with locked(folder / ".lock", "these images"):
        places = _index(folder, 3 * size * size)
        missing = {key: file for key, file in zip(keys, files, strict=True) if key not in places}
        with progress.bar("Resizing images", len(missing)) as advance:
            for part in images.chunks(list(missing), _SHARD):
                shard = folder / f"{digest(part)[:16]}.rgb"
                groups = images.chunks([missing[key] for key in part], 16)
                with replacing(shard) as temporary, temporary.open("wb") as file:
                    for batch in images.batches(groups, size, method):
                        file.write(batch.permute(0, 2, 3, 1).numpy().tobytes())
                        advance(len(batch))
                write_json(shard.with_suffix(".json"), {"keys": part})
                places |= {key: (shard, row) for row, key in enumerate(part)}
    return StoredPixels([places[key] for key in keys], size)


def _index(folder: Path, row_bytes: int) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for shard in sorted(folder.glob("*.rgb")):
        with suppress(FileNotFoundError, ValueError):  # a damaged shard's rows are made again
            keys = json.loads(shard.with_suffix(".json").read_bytes())["keys"]
            if shard.stat().st_size == len(keys) * row_bytes:
                places |= {key: (shard, row) for row, key in enumerate(keys)}
    return places
