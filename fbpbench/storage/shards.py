"""One cached row of numbers for each image, found by the image's content hash."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fbpbench.storage import tensors
from fbpbench.storage.files import digest


class RowStore:
    """Rows lie in shards that are written once, so processes can share the folder. A shard is
    checked once, and only its keys stay in memory."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._places: dict[str, tuple[Path, int]] = {}
        self._checked: set[Path] = set()

    def missing(self, keys: Iterable[str]) -> list[str]:
        present = set(self.folder.glob("rows-*.safetensors"))
        if not self._checked <= present:  # the cache was cleared
            self._places, self._checked = {}, set()
        for shard in sorted(present - self._checked):
            loaded = tensors.load(shard)  # a damaged shard's rows are simply made again
            self._index(shard, loaded[1]["keys"] if loaded else ())
        return [key for key in dict.fromkeys(keys) if key not in self._places]

    def add(self, keys: Sequence[str], rows: Tensor) -> None:
        shard = self.folder / f"rows-{digest(keys)[:16]}.safetensors"
        tensors.save(shard, {"rows": rows}, {"keys": keys})
        self._index(shard, keys)

    def rows(self, keys: Sequence[str]) -> Tensor:
        """For one or more keys, none of them missing."""
        moves = defaultdict(list)
        for target, key in enumerate(keys):
            shard, source = self._places[key]
            moves[shard].append((target, source))
        rows = None
        for shard, pairs in moves.items():
            stored = safetensors.torch.load_file(shard)["rows"]
            rows = stored.new_empty(len(keys), stored.shape[1]) if rows is None else rows
            targets, sources = map(list, zip(*pairs, strict=True))
            rows[targets] = stored[sources]
        assert rows is not None
        return rows

    def _index(self, shard: Path, keys: Sequence[str]) -> None:
        self._places.update((key, (shard, row)) for row, key in enumerate(keys))
        self._checked.add(shard)
