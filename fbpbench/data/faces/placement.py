"""Where the faces lie in a dataset's images, and how to crop a new photo to match."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageChops

from fbpbench.api import FacePlace
from fbpbench.data.faces.detection import detect
from fbpbench.data.faces.geometry import Square
from fbpbench.data.images.decoding import Pinned, decode
from fbpbench.data.images.pixel_cache import cached_rows
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest

_MEASURED, _SHAPES_MEASURED = 500, 100
_PERCENTILES = 1, 50, 99
_MARGIN = 0.03
_PLAIN = 24  # of 255: JPEG's ripples in a plain border stay under this


@dataclass(frozen=True)
class Crop:
    """A rectangle of a photo, in pixels. It may reach beyond the photo."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def around(cls, centre: complex, width: float, height: float) -> "Crop":
        return cls(centre.real - width / 2, centre.imag - height / 2, width, height)

    def place(self, face: Square) -> tuple[float, float, float]:
        """The face's size and centre, as `FacePlace` gives them."""
        size, centre = abs(face.edge) / math.sqrt(self.width * self.height), face.centre
        return size, (centre.real - self.left) / self.width, (centre.imag - self.top) / self.height

    def share_in(self, image: Image.Image) -> float:
        width = min(self.left + self.width, image.width) - max(self.left, 0)
        height = min(self.top + self.height, image.height) - max(self.top, 0)
        return width * height / (self.width * self.height)

    def cut(self, image: Image.Image) -> Image.Image:
        """What lies beyond the image is white."""
        canvas = Image.new("RGB", (round(self.width), round(self.height)), "white")
        canvas.paste(image, (-round(self.left), -round(self.top)))
        return canvas


def usual_place(files: Sequence[Pinned], cache: Cache) -> FacePlace | None:
    """Measured on some of the images. None if most of them show no face."""
    found = detect(files[:: len(files) // _MEASURED + 1], cache)
    places = [Crop(0, 0, f.width, f.height).place(f.square) for f in found if f.count]
    if 2 * len(places) <= len(found):
        return None
    return FacePlace(*map(tuple, np.percentile(places, _PERCENTILES, axis=0).T.round(3).tolist()))


def usual_aspect(files: Sequence[Pinned], cache: Cache) -> tuple[float, ...]:
    """Percentiles of the width over the height, measured on some of the images."""
    some = files[:: len(files) // _SHAPES_MEASURED + 1]
    folder = cache.path("signatures", code_digest(usual_aspect, decode))
    sizes = cached_rows(_size, folder, "Measuring images", some).numpy()
    return tuple(np.percentile(sizes[:, 0] / sizes[:, 1], _PERCENTILES).round(3).tolist())


def _size(file: Pinned) -> torch.Tensor:
    return torch.tensor(decode(file).size)


def crop_to_match(
    image: Image.Image, face: Square, usual: FacePlace, aspect: Sequence[float]
) -> Crop:
    """The first of `_crops` in which the face lies as in the dataset's images."""
    limits = usual.size, usual.x, usual.y, aspect
    for crop in _crops(image, face, usual, aspect[1]):
        found = zip([*crop.place(face), crop.width / crop.height], limits, strict=True)
        if all(low - _MARGIN <= value <= high + _MARGIN for value, (low, _, high) in found):
            break
    return crop


def _crops(image: Image.Image, face: Square, usual: FacePlace, aspect: float) -> Iterator[Crop]:
    """The whole photo; its middle, in the dataset's shape; the picture without a plain border; and
    last the usual framing, made as much closer as the photo needs and the dataset's images vary."""
    yield Crop(0, 0, *image.size)
    fullest = min(image.width / aspect, image.height)
    yield Crop.around(complex(*image.size) / 2, fullest * aspect, fullest)
    left, top, right, bottom = _picture(image)
    if (height := max((right - left) / aspect, bottom - top)) <= fullest:
        yield Crop.around(complex(left + right, top + bottom) / 2, height * aspect, height)
    _, wanted, closest = (abs(face.edge) / size / math.sqrt(aspect) for size in usual.size)
    height = max(closest, min(wanted, fullest))
    x = _start(face.centre.real, height * aspect, usual.x, left, right, image.width)
    y = _start(face.centre.imag, height, usual.y, top, bottom, image.height)
    yield Crop(x, y, height * aspect, height)


def _picture(image: Image.Image) -> tuple[int, int, int, int]:
    """The box that is left without any border in the colour of the corner."""
    border = Image.new("RGB", image.size, image.getpixel((0, 0)))
    differs = ImageChops.difference(image, border).point(lambda value: value > _PLAIN)
    return differs.getbbox() or (0, 0, *image.size)


def _start(
    centre: float, side: float, shares: Sequence[float], low: int, high: int, end: int
) -> float:
    """Along one axis, where the crop begins. It stays in the picture, from `low` to `high`, and
    above all in the photo, as far as the places of the dataset's own faces vary."""
    latest, start, earliest = (centre - side * share for share in shares)
    for limits in ((low, high - side), (0, end - side), (earliest, latest)):
        start = sorted([start, *limits])[1]
    return start
