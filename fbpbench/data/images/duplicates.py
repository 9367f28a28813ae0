"""The test of whether one image is a copy of another.

It is, if their perceptual hashes are close, or if their faces come from one photograph. All that
the test needs of an image is its signature: 32 bytes of SHA-256 over the pixels, 32 bytes of
perceptual hash, and, if its face was looked for, the face's detail.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import imagehash
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fbpbench.api import ImageFile
from fbpbench.data.faces.copies import faces_among
from fbpbench.data.faces.geometry import DETAIL_SIDE
from fbpbench.data.faces.upright import face_details
from fbpbench.data.images import decoding
from fbpbench.data.images.neighbours import close_pairs, pairs_between
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards

EDITION = 3
"""Generated splits follow from the test, so a result records its edition. The first compared whole
images, and the second also upright faces of the same shape."""
WHOLE, WITH_FACE = 64, 64 + DETAIL_SIDE**2  # the bytes of a signature

# Of 256 bits. In SCUT-FBP5500, whose faces are all framed alike, two people differ by 40 or more.
NEAR_BITS = 36
_SIDE = 16
_LEAST_PRODUCT = 256 - 2 * NEAR_BITS  # of two hashes as ±1


def sign(files: Mapping[str, ImageFile], cache: Cache) -> tuple[dict[str, bytes], dict[str, str]]:
    """Signatures without faces, by content hash, and the reason for each file that does not
    decode."""
    store = Shards(folder(cache))
    unreadable: dict[str, str] = {}

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        pinned = [decoding.Pinned(files[key], key) for key in keys]
        for signed, reasons in decoding.ahead(signed_together, decoding.chunks(pinned, 16)):
            unreadable.update(reasons)
            if signed:
                yield list(signed), as_rows(list(signed.values()))

    store.fill(files, compute, "Checking images")
    readable = [key for key in files if key not in unreadable]
    signatures = from_rows(store.rows(readable)) if readable else []
    return dict(zip(readable, signatures, strict=True)), unreadable


def signatures_of(files: Sequence[decoding.Pinned], cache: Cache, faces: bool) -> list[bytes]:
    """The signatures of files that are known to decode."""
    signed, _ = sign({file.digest: file.file for file in files}, cache)
    details = from_rows(face_details(files, cache)) if faces else [b""] * len(files)
    return [signed[file.digest] + detail for file, detail in zip(files, details, strict=True)]


def folder(cache: Cache) -> Path:
    return cache.path("signatures", code_digest(signed_together, decoding.decode))


def signed_together(files: Sequence[decoding.Pinned]) -> tuple[dict[str, bytes], dict[str, str]]:
    """The hashes are finished for all the files at once. Short steps between the long ones would
    keep the threads waiting for Python's lock."""
    read, unreadable = {}, {}
    for file in files:
        try:
            image = decoding.decode(file)
        except decoding.UnreadableImage as error:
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
    """For each signature, whether its image is one of the others or a copy of one."""
    tiles = pairs_between(_signs(signatures), _signs(others), _LEAST_PRODUCT)
    found = {row for pairs in tiles for row in pairs[:, 0].tolist()}
    if any_face(signatures) and any_face(others):
        found |= faces_among(_details(signatures), _details(others))
    return [row in found for row in range(len(signatures))]


def any_face(signatures: Iterable[bytes]) -> bool:
    return any(any(signature[WHOLE:]) for signature in signatures)


def as_rows(signatures: Iterable[bytes], width: int = WHOLE) -> Tensor:
    """Each signature is cut to `width` bytes, or filled up with zeros."""
    joined = bytearray().join(each[:width].ljust(width, b"\0") for each in signatures)
    return torch.from_numpy(np.frombuffer(joined, np.uint8).reshape(-1, width))


def from_rows(rows: Tensor) -> list[bytes]:
    return [row.tobytes() for row in rows.numpy()]


def _signs(signatures: Sequence[bytes]) -> Tensor:
    """The perceptual hashes as ±1, (N, 256)."""
    return torch.from_numpy(np.unpackbits(as_rows(signatures).numpy()[:, 32:], 1)).char() * 2 - 1


def _details(signatures: Sequence[bytes]) -> Tensor:
    return as_rows(signatures, WITH_FACE)[:, WHOLE:].view(torch.int8)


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
