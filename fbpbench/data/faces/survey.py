"""Puts new images through all their checks at once. Decoding a photo often takes longer than any
of the checks, each of which would decode it again."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from fbpbench.api import ImageFile
from fbpbench.data.faces import detection, upright
from fbpbench.data.images import duplicates
from fbpbench.data.images.decoding import Decoded, Pinned, UnreadableImage, decode
from fbpbench.data.images.pixel_cache import spread
from fbpbench.storage.cache import Cache
from fbpbench.storage.shards import Rows, Shards


def survey(
    files: Mapping[str, ImageFile], cache: Cache, faces: bool
) -> tuple[dict[str, bytes], dict[str, str]]:
    """What `duplicates.sign` gives. With `faces`, these are found and cached on the way."""
    if faces:
        _with_faces(files, cache)
    return duplicates.sign(files, cache)


def _with_faces(files: Mapping[str, ImageFile], cache: Cache) -> None:
    faces, signatures = Shards(detection.folder(cache)), Shards(duplicates.folder(cache))
    new, others = faces.missing(signatures.missing(files)), dict[str, list[Tensor]]()

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        calls = [(Pinned(files[key], key),) for key in keys]
        for key, rows in zip(keys, spread(_rows, calls, len(new)), strict=True):
            if rows:
                face, *others[key] = rows
                yield [key], face[None]

    faces.fill(new, compute, "Finding faces")
    signatures.fill(others, lambda keys: [_column(others, keys, 0)], "Checking images")
    details = Shards(upright.folder(cache))
    details.fill(others, lambda keys: [_column(others, keys, 1)], "Comparing faces")


def _rows(file: Pinned) -> list[Tensor]:
    try:
        file = Decoded(file.file, file.digest, decode(file))
    except UnreadableImage:
        return []
    face, signed = detection.row(file), duplicates.signed_together([file])[0]
    detail = upright.row(file, detection.Detection.from_row(face.numpy()))
    return [face, duplicates.as_rows(signed.values())[0], detail]


def _column(rows: Mapping[str, Sequence[Tensor]], keys: Sequence[str], place: int) -> Rows:
    return keys, torch.stack([rows[key][place] for key in keys])
