"""Finds identical and near-identical images by their pixels and a perceptual hash."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path

import imagehash
import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from fbpbench import images, progress
from fbpbench.cache import Cache
from fbpbench.rowstore import RowStore
from fbpbench.storage import digest

# Of 256 bits. In SCUT-FBP5500, whose faces are all framed alike, two crops of one photograph
# differ by 14 bits or more, and two people by 40 or more.
NEAR_BITS = 36


def sign(files: Mapping[str, Path], cache: Cache) -> tuple[dict[str, bytes], dict[str, str]]:
    """Signatures by content hash, and the reason for each file that does not decode.

    A signature is 32 bytes of SHA-256 over the pixels, then 32 bytes of perceptual hash.
    """
    store = RowStore(cache.path("signatures", digest("phash-256", images.VERSION)))
    missing = store.missing(files)
    unreadable: dict[str, str] = {}
    with progress.bar("Checking images", len(missing)) as advance:
        for shard in images.chunks(missing, 1024):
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
    readable = [key for key in files if key not in unreadable]
    return {key: store.rows([key]).numpy().tobytes() for key in readable}, unreadable


def _signature(path: Path) -> Tensor | str:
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
    packed = np.frombuffer(b"".join(signatures[name][32:] for name in ids), np.uint8)
    signs = torch.from_numpy(np.unpackbits(packed).reshape(-1, 256)).float() * 2 - 1
    pairs = []
    for start in range(0, len(ids), 512):
        agreement = signs[start : start + 512] @ signs[start:].T  # 256 - 2 × differing bits
        for a, b in ((agreement >= 256 - 2 * NEAR_BITS).triu(1).nonzero() + start).tolist():
            if signatures[ids[a]] != signatures[ids[b]]:
                pairs.append((ids[a], ids[b]))
    return pairs


def connect(ids: Iterable[str], links: Iterable[Sequence[str]]) -> dict[str, str]:
    """For each id, the first id of all those that a chain of links joins it to."""
    sets = DisjointSet(ids)
    for first, *others in links:
        for other in others:
            sets.merge(first, other)
    firsts = [(min(subset), subset) for subset in sets.subsets()]
    return {name: first for first, subset in firsts for name in subset}
