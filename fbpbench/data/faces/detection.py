"""Finds faces and their five landmarks with MTCNN (Zhang, Zhang, Li and Qiao, 2016).

Its weights come inside the package facenet-pytorch, so nothing is downloaded.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from fbpbench.data.faces.geometry import Points, Square
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.pixel_cache import cached_rows
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Shards

_SMALLEST = 24  # pixels, in the scaled image
# An image is scaled to each longer side in turn, until a face has this probability. A large image
# has many more places that may look like a face by chance, so it must be surer.
_PASSES = ((160, 0.9), (640, 0.98), (1600, 0.995))
_ONE_THREAD = threading.Lock()
MIRRORED = [1, 0, 2, 4, 3]
BOX = 0.12 + 0.15j, 0.76
"""The corner and the side of MTCNN's own box, in an aligned square of side 1."""


@dataclass(frozen=True)
class Detection:
    count: int
    """How many faces the image has."""
    landmarks: Points
    """Those of the largest face. They mean nothing if `count` is 0."""
    width: int
    height: int

    @classmethod
    def from_row(cls, row: NDArray[np.float64]) -> "Detection":
        return cls(int(row[0]), row[3:8] + 1j * row[8:13], int(row[1]), int(row[2]))

    def row(self) -> list[float]:
        return [self.count, self.width, self.height, *self.landmarks.real, *self.landmarks.imag]

    @property
    def square(self) -> Square:
        return Square.around(self.landmarks)


def detect(files: Sequence[Pinned], cache: Cache) -> list[Detection]:
    """Each image is searched once, and the outcome is cached."""
    rows = cached_rows(row, folder(cache), "Finding faces", files)
    return list(map(Detection.from_row, rows.numpy()))


def count_unsearched(files: Sequence[Pinned], cache: Cache) -> int:
    return len(Shards(folder(cache)).missing(file.digest for file in files))


def folder(cache: Cache) -> Path:
    return cache.path("faces", code_digest(row, Square, decoding.decode))


def mtcnn() -> Any:
    with _ONE_THREAD:
        return _built()


@lru_cache
def _built() -> Any:
    from facenet_pytorch.models import mtcnn as library  # slow to import

    # The package's three files of weights have a format that torch 2.16 only unpickles. They are
    # as trusted as its code. No other module sees the change, so a user's file is still refused.
    load = partial(torch.load, weights_only=False)
    library.torch = SimpleNamespace(load=load, device=torch.device)
    try:
        with torch.random.fork_rng([]):  # new layers draw random numbers
            networks = library.MTCNN(min_face_size=_SMALLEST, factor=0.65)
    finally:
        library.torch = torch
    return networks.eval().to(memory_format=torch.channels_last)  # its pooling is faster so


def row(file: Pinned) -> Tensor:
    networks, image = mtcnn(), decoding.decode(file)
    count, landmarks = search(networks, image)
    if count and abs(_box(landmarks).edge) > min(image.size):
        landmarks = _with_margin(networks, image, landmarks)
    for _ in range(2 if count else 0):
        landmarks = _refined(networks, image, landmarks)
    return torch.tensor(Detection(count, landmarks, *image.size).row(), dtype=torch.float64)


def search(networks: Any, image: Image.Image) -> tuple[int, Points]:
    for side, sure in _PASSES:
        scale = min(1, side / max(image.size))
        size = round(image.width * scale), round(image.height * scale)
        if min(size) > _SMALLEST:
            scaled = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
            boxes, chances, points = networks.detect(scaled, landmarks=True)  # the largest first
            if boxes is not None and len(faces := points[chances >= sure].astype(float)):
                return len(faces), (faces[0, :, 0] + 1j * faces[0, :, 1]) / scale
        if scale == 1:
            break
    return 0, np.zeros(5, complex)


def _box(landmarks: Points) -> Square:
    return Square.around(landmarks).part(*BOX)


def _with_margin(networks: Any, image: Image.Image, landmarks: Points) -> Points:
    """MTCNN stretches a box that reaches beyond the image, which spreads the landmarks of a face
    that fills its photo. With a margin around the photo, the box fits."""
    margin = min(image.size) // 3
    count, again = search(networks, ImageOps.expand(image, margin, "gray"))
    return again - margin * (1 + 1j) if count else landmarks


@torch.no_grad()
def _refined(networks: Any, image: Image.Image, landmarks: Points) -> Points:
    """MTCNN's last network looks again at the upright face and at its mirror image. The landmarks
    then hardly depend on how the photo was cropped, turned or mirrored."""
    box = _box(landmarks)
    pixels = (torch.from_numpy(np.array(box.cut(image, 48))).permute(2, 0, 1) - 127.5) / 128
    plain, mirrored = networks.onet(torch.stack([pixels, pixels.flip(2)]))[1].view(2, 2, 5).numpy()
    xs = (plain[0] + 1 - mirrored[0, MIRRORED]) / 2
    ys = (plain[1] + mirrored[1, MIRRORED]) / 2
    refined: Points = box.corner + box.edge * (xs + 1j * ys).astype(complex)
    return refined
