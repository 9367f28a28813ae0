"""Finds identical and near-identical images by their pixels and a perceptual hash."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import imagehash
import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from fbpbench import images, progress
from fbpbench.api import ImageFile
from fbpbench.cache import Cache, locked
from fbpbench.rowstore import RowStore
from fbpbench.storage import digest

# Of 256 bits. In SCUT-FBP5500, whose faces are all framed alike, two crops of one photograph
# differ by 14 bits or more, and two people by 40 or more.
NEAR_BITS = 36


def sign(files: Mapping[str, ImageFile], cache: Cache) -> tuple[dict[str, bytes], dict[str, str]]:
    """Signatures by content hash, and the reason for each file that does not decode.

    A signature is 32 bytes of SHA-256 over the pixels, then 32 bytes of perceptual hash.
    """
    store = RowStore(cache.path("signatures", digest("phash-256", images.VERSION)))
    unreadable: dict[str, str] = {}
    if missing := store.missing(files):
        with locked(store.folder / f".{digest(sorted(files))[:16]}.lock", "these images"):
            unreadable = _add({key: files[key] for key in store.missing(missing)}, store)
    readable = [key for key in files if key not in unreadable]
    return {key: store.rows([key]).numpy().tobytes() for key in readable}, unreadable


def _add(files: Mapping[str, ImageFile], store: RowStore) -> dict[str, str]:
    unreadable = {}
    with progress.bar("Checking images", len(files)) as advance:
        for shard in images.chunks(list(files), 1024):
            signed = {}
            outcomes = images.ahead(_signature, (files[key] for key in shard))
            for key, outcome in zip(shard, outcomes, strict=True):
                if isinstance(outcome, str):
                    unreadable[key] = outcome
                else:
                    signed[key] = outcome
                advance(1)
            if signed:
                store.add(list(signed), torch.stack(list(signed.values())))
    return unreadable


def _signature(path: ImageFile) -> Tensor | str:
    try:
        image = images.decode(path)
    except images.UnreadableImage as error:
        return error.reason
    pixels = hashlib.sha256(image.tobytes())
    pixels.update(str(image.size).encode())
    looks = np.packbits(imagehash.phash(image, hash_size=16).hash).tobytes()
    return torch.frombuffer(bytearray(pixels.digest() + looks), dtype=torch.uint8)


def sharing(values: Mapping[str, Hashable]) -> list[list[str]]:
    """The sets of two or more ids that have one value."""
    ids = defaultdict(list)
    for name, value in sorted(values.items()):
        ids[value].append(name)
    return [names for names in ids.values() if len(names) > 1]


def near_pairs(signatures: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """Pairs of ids that look alike without being identical."""
    ids = sorted(signatures)
    signs = _signs([signatures[name] for name in ids])
    pairs = []
    for start in range(0, len(ids), 512):
        near = _near(signs[start : start + 512], signs[start:])
        for a, b in (near.triu(1).nonzero() + start).tolist():
            if signatures[ids[a]] != signatures[ids[b]]:
                pairs.append((ids[a], ids[b]))
    return pairs


def among(signatures: Sequence[bytes], others: Sequence[bytes]) -> list[bool]:
    """For each signature, whether one of the others is identical or near-identical."""
    theirs = _signs(others)
    blocks = (_near(_signs(block), theirs).any(1) for block in images.chunks(signatures, 512))
    return [found for block in blocks for found in block.tolist()]


def as_rows(signatures: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(signatures), np.uint8).reshape(-1, 64))


def from_rows(rows: Tensor) -> list[bytes]:
    return [row.tobytes() for row in rows.numpy()]


def _signs(signatures: Sequence[bytes]) -> Tensor:
    """The perceptual hashes as ±1, (N, 256)."""
    return torch.from_numpy(np.unpackbits(as_rows(signatures).numpy()[:, 32:], 1)).float() * 2 - 1


def _near(first: Tensor, second: Tensor) -> Tensor:
    return first @ second.T >= 256 - 2 * NEAR_BITS  # the product is 256 − 2 × differing bits


def connect(ids: Iterable[str], links: Iterable[Sequence[str]]) -> dict[str, str]:
    """For each id, the first id of all those that a chain of links joins it to."""
    sets = DisjointSet(ids)
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    firsts = [(min(subset), subset) for subset in sets.subsets()]
    return {name: first for first, subset in firsts for name in subset}
