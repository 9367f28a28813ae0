"""Finds faces and their five landmarks with MTCNN (Zhang, Zhang, Li and Qiao, 2016).

Its weights come inside the package facenet-pytorch, so nothing is downloaded.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from fbpbench.data import images
from fbpbench.data.faces.geometry import Points, Square
from fbpbench.data.images import Pinned
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards

_SMALLEST = 24  # pixels, in the scaled image
# An image is scaled to each longer side in turn, until a face has this probability. A large image
# has many more places that may look like a face by chance, so it must be surer.
_PASSES = ((160, 0.9), (640, 0.98), (1600, 0.995))
_MIRRORED = [1, 0, 2, 4, 3]


@dataclass(frozen=True)
class Detection:
    count: int
    """How many faces the image has."""
    landmarks: Points
    """Those of the largest face. They mean nothing if `count` is 0."""
    width: int
    height: int

    @property
    def square(self) -> Square:
        return Square.around(self.landmarks)


def detect(files: Sequence[Pinned], cache: Cache) -> list[Detection]:
    """Each image is searched once, and the outcome is cached."""
    store = Shards(cache.path("faces", code_digest(_networks, _row)))
    by_key = {file.digest: file for file in files}

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        rows = images.ahead(partial(_row, _networks()), (by_key[key] for key in keys))
        return (([key], row[None]) for key, row in zip(keys, rows, strict=True))

    store.fill(by_key, compute, "Finding faces")
    rows = store.rows([file.digest for file in files]).numpy()
    return [Detection(int(r[0]), r[3:8] + 1j * r[8:], int(r[1]), int(r[2])) for r in rows]


def _networks() -> Any:
    from facenet_pytorch import MTCNN  # slow to import

    with torch.random.fork_rng([]):  # new layers draw random numbers
        networks = MTCNN(min_face_size=_SMALLEST, factor=0.65)
    return networks.eval().to(memory_format=torch.channels_last)  # its pooling is faster so


def _row(networks: Any, file: Pinned) -> Tensor:
    """The number of faces, the image's width and height, then five xs and five ys."""
    image = images.decode(file)
    count, landmarks = _search(networks, image)
    if count and abs(_box(landmarks).edge) > min(image.size):
        landmarks = _with_margin(networks, image, landmarks)
    for _ in range(2 if count else 0):
        landmarks = _refined(networks, image, landmarks)
    return torch.tensor([count, *image.size, *landmarks.real, *landmarks.imag], dtype=torch.float64)


def _search(networks: Any, image: Image.Image) -> tuple[int, Points]:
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
    """Where MTCNN's own box lies around a face."""
    return Square.around(landmarks).part(0.12 + 0.15j, 0.76)


def _with_margin(networks: Any, image: Image.Image, landmarks: Points) -> Points:
    """MTCNN stretches a box that reaches beyond the image, which spreads the landmarks of a face
    that fills its photo. With a margin around the photo, the box fits."""
    margin = min(image.size) // 3
    count, again = _search(networks, ImageOps.expand(image, margin, "gray"))
    return again - margin * (1 + 1j) if count else landmarks


@torch.no_grad()
def _refined(networks: Any, image: Image.Image, landmarks: Points) -> Points:
    """MTCNN's last network looks again at the upright face and at its mirror image. The landmarks
    then hardly depend on how the photo was cropped, turned or mirrored."""
    box = _box(landmarks)
    pixels = (torch.from_numpy(np.array(box.cut(image, 48))).permute(2, 0, 1) - 127.5) / 128
    plain, mirrored = networks.onet(torch.stack([pixels, pixels.flip(2)]))[1].view(2, 2, 5).numpy()
    xs = (plain[0] + 1 - mirrored[0, _MIRRORED]) / 2
    ys = (plain[1] + mirrored[1, _MIRRORED]) / 2
    refined: Points = box.corner + box.edge * (xs + 1j * ys).astype(complex)
    return refined
