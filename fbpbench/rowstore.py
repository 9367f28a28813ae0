"""One cached row of numbers for each image, found by the image's content hash."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fbpbench import tensors
from fbpbench.storage import digest


class RowStore:
    """Rows lie in shards that are written once, so processes can share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rows: dict[str, np.ndarray] = {}  # views of tensors would take far more memory
        self._read: set[Path] = set()

    def missing(self, keys: Iterable[str]) -> list[str]:
        for shard in sorted(set(self.folder.glob("rows-*.safetensors")) - self._read):
            if loaded := tensors.load(shard):  # a damaged shard's rows are simply made again
                state, note = loaded
                self._rows.update(zip(note["keys"], state["rows"].numpy(), strict=True))
            self._read.add(shard)
        return [key for key in dict.fromkeys(keys) if key not in self._rows]

    def add(self, keys: Sequence[str], rows: Tensor) -> None:
        shard = self.folder / f"rows-{digest(keys)[:16]}.safetensors"
        tensors.save(shard, {"rows": rows}, {"keys": keys})
        self._rows.update(zip(keys, rows.numpy(), strict=True))
        self._read.add(shard)

    def rows(self, keys: Iterable[str]) -> Tensor:
        return torch.from_numpy(np.stack([self._rows[key] for key in keys]))
