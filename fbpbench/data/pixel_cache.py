"""Resized images on disk, so that training decodes each once and memory stays flat."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from fbpbench.api import Interpolation
from fbpbench.data import images
from fbpbench.data.images import Pinned
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards


@dataclass(frozen=True)
class CachedPixels:
    """An `api.Pixels`."""

    store: Shards
    keys: Sequence[str]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.store.rows([self.keys[row] for row in rows.tolist()]).permute(0, 3, 1, 2)


def cached_pixels(
    files: Sequence[Pinned], size: int, method: Interpolation, cache: Cache
) -> CachedPixels:
    """Every split and every model that asks for this size shares the rows."""
    store = Shards(cache.path("pixels", digest(size, method, code_digest(images.batches))))
    by_key = {file.digest: file for file in files}

    def resize(keys: Sequence[str]) -> Iterator[Rows]:
        groups = images.chunks(keys, 16)
        batches = images.batches(([by_key[key] for key in group] for group in groups), size, method)
        return zip(groups, (batch.permute(0, 2, 3, 1) for batch in batches), strict=True)

    store.fill(by_key, resize, "Resizing images")
    return CachedPixels(store, [file.digest for file in files])
