"""Frozen features, cached for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.api import Encoder
from fbpbench.data import images
from fbpbench.errors import blaming
from fbpbench.storage import tensors
from fbpbench.storage.cache import locked
from fbpbench.storage.files import digest
from fbpbench.storage.shards import RowStore
from fbpbench.storage.stamp import TOLERANCE
from fbpbench.training.context import RunContext
from fbpbench.training.outputs import checked
from fbpbench.training.probe import probe, sketch

BATCH = 32
_SHARD = 16 * BATCH


class Extractor:
    """`folder` stands for the backbone's options and source. In it, each set of weights has its
    own rows, and so has each answer to a probe image, which catches changes in a library."""

    def __init__(self, encoder: Encoder, name: str, folder: Path, context: RunContext) -> None:
        self.encoder, self.name, self.context = encoder, name, context
        self.weights = tensors.state_digest(encoder.module.state_dict())
        answer = probe(encoder, name)
        self.sketch = sketch(answer)
        context.hardware.place(encoder.module)
        variant = digest(self.weights, asdict(encoder.preprocess))[:16]
        self._store = RowStore(_matching(folder, variant, answer))

    def __call__(self, paths: Sequence[Path]) -> Tensor:
        return self._store.rows(self.prepare(paths))

    def prepare(self, paths: Sequence[Path]) -> list[str]:
        """Extract what the cache lacks. Returns each image's key."""
        keys = [self.context.digest(path) for path in paths]
        if self._store.missing(keys):
            with locked(self._store.folder / ".lock", "these features"):
                self._extract(self._store.missing(keys), dict(zip(keys, paths, strict=True)))
        return keys

    def _extract(self, keys: Sequence[str], files: Mapping[str, Path]) -> None:
        with progress.bar("Extracting features", len(keys)) as advance:
            for shard in images.chunks(keys, _SHARD):
                rows = []
                groups = images.chunks([files[key] for key in shard], BATCH)
                preprocess = self.encoder.preprocess
                for pixels in images.batches(groups, preprocess.size, preprocess.interpolation):
                    rows.append(self._forward(pixels))
                    advance(len(pixels))
                self._store.add(shard, torch.cat(rows))

    @torch.no_grad()
    def _forward(self, pixels: Tensor) -> Tensor:
        # Kernels round differently at each batch size. With one size, an image's features do not
        # depend on which other images happened to be missing from the cache.
        full = pixels[torch.arange(BATCH) % len(pixels)].to(self.context.device)
        batch = images.normalise(full, self.encoder.preprocess)
        who = f"The backbone {self.name!r}"
        with self.context.autocast(), blaming(who):
            output = self.encoder.module(batch.contiguous(memory_format=torch.channels_last))
        return checked(output, (BATCH, None), who)[: len(pixels)]


def side_by_side(extractors: Sequence[Extractor], paths: Sequence[Path]) -> Tensor:
    parts = [extract(paths) for extract in extractors]
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def count_cached(folder: Path, keys: Sequence[str]) -> int:
    """How many images have features, if the weights are still those that were last used."""
    probes = sorted(folder.glob("*/probe.safetensors"), key=lambda path: path.stat().st_mtime)
    missing = set(RowStore(probes[-1].parent).missing(keys)) if probes else set(keys)
    return sum(key not in missing for key in keys)


def _matching(folder: Path, variant: str, answer: Tensor) -> Path:
    with locked(folder / ".lock", "these features"):
        for path in sorted(folder.glob(f"{variant}-*/probe.safetensors")):
            loaded = tensors.load(path)
            if loaded and _close(loaded[0]["probe"], answer):
                path.touch()
                return path.parent
        home = folder / f"{variant}-{tensors.state_digest({'probe': answer})[:16]}"
        tensors.save(home / "probe.safetensors", {"probe": answer})
        return home


def _close(stored: Tensor, answer: Tensor) -> bool:
    return stored.shape == answer.shape and bool(
        (stored - answer).norm() <= TOLERANCE * stored.norm()
    )
