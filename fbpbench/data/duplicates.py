"""Finds identical and near-identical images by their pixels and a perceptual hash."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import imagehash
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fbpbench.api import ImageFile
from fbpbench.data import images
from fbpbench.data.neighbours import close_pairs, has_close
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards

# Of 256 bits. In SCUT-FBP5500, whose faces are all framed alike, two people differ by 40 or more.
NEAR_BITS = 36
_SIDE = 16
_LEAST_PRODUCT = 256 - 2 * NEAR_BITS  # of two hashes as ±1


def sign(files: Mapping[str, ImageFile], cache: Cache) -> tuple[dict[str, bytes], dict[str, str]]:
    """Signatures by content hash, and the reason for each file that does not decode.

    A signature is 32 bytes of SHA-256 over the pixels, then 32 bytes of perceptual hash.
    """
    store = Shards(cache.path("signatures", code_digest(_signatures)))
    unreadable: dict[str, str] = {}

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        pinned = [images.Pinned(files[key], key) for key in keys]
        for signed, reasons in images.ahead(_signatures, images.chunks(pinned, 16)):
            unreadable.update(reasons)
            if signed:
                yield list(signed), as_rows(list(signed.values()))

    store.fill(files, compute, "Checking images")
    readable = [key for key in files if key not in unreadable]
    signatures = from_rows(store.rows(readable)) if readable else []
    return dict(zip(readable, signatures, strict=True)), unreadable


def _signatures(files: Sequence[images.Pinned]) -> tuple[dict[str, bytes], dict[str, str]]:
    """The hashes are finished for all the files at once. Short steps between the long ones would
    keep the threads waiting for Python's lock."""
    read, unreadable = {}, {}
    for file in files:
        try:
            image = images.decode(file)
        except images.UnreadableImage as error:
            unreadable[file.digest] = error.reason
            continue
        pixels = hashlib.sha256(image.tobytes())
        pixels.update(str(image.size).encode())
        small = image.convert("L").resize((4 * _SIDE, 4 * _SIDE), Image.Resampling.LANCZOS)
        read[file.digest] = pixels.digest(), small
    signed = {
        key: exact + np.packbits(imagehash.phash(small, _SIDE).hash).tobytes()
        for key, (exact, small) in read.items()
    }
    return signed, unreadable


def sharing(values: Mapping[str, Hashable]) -> list[list[str]]:
    """The sets of two or more ids that have one value."""
    ids = defaultdict(list)
    for name, value in sorted(values.items()):
        ids[value].append(name)
    return [names for names in ids.values() if len(names) > 1]


def near_pairs(signatures: Mapping[str, bytes], every_pair: bool = False) -> list[tuple[str, str]]:
    """Pairs of ids that look alike without being identical."""
    ids = sorted(signatures)
    listed = [signatures[name] for name in ids]
    pairs = close_pairs(_signs(listed), _LEAST_PRODUCT, every_pair)
    return [(ids[a], ids[b]) for a, b in pairs if listed[a] != listed[b]]


def among(signatures: Sequence[bytes], others: Sequence[bytes]) -> list[bool]:
    """For each signature, whether one of the others is identical or near-identical."""
    return has_close(_signs(signatures), _signs(others), _LEAST_PRODUCT).tolist()


def as_rows(signatures: Sequence[bytes]) -> Tensor:
    return torch.from_numpy(np.frombuffer(bytearray().join(signatures), np.uint8).reshape(-1, 64))


def from_rows(rows: Tensor) -> list[bytes]:
    return [row.tobytes() for row in rows.numpy()]


def _signs(signatures: Sequence[bytes]) -> Tensor:
    """The perceptual hashes as ±1, (N, 256)."""
    return torch.from_numpy(np.unpackbits(as_rows(signatures).numpy()[:, 32:], 1)).char() * 2 - 1


def connect(ids: Iterable[str], links: Iterable[Sequence[str]]) -> dict[str, str]:
    """Groups the ids that links join, directly or through others. Each id maps to the first id
    of its group."""
    groups = {name: [name] for name in ids}  # the members of a group share one list
    for first, *others in links:
        for other in others:
            smaller, larger = sorted((groups[first], groups[other]), key=len)
            if smaller is not larger:
                larger += smaller
                groups.update(dict.fromkeys(smaller, larger))
    distinct = (sorted(group) for name, group in groups.items() if name == group[0])
    return {name: group[0] for group in distinct for name in group}
