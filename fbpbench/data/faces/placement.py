"""Where the faces lie in a dataset's images, and how to crop a new photo to match."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops

from fbpbench.api import FacePlace
from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.faces.geometry import Square
from fbpbench.data.images import Pinned, decode
from fbpbench.storage.cache import Cache

_MEASURED = 500
_MARGIN = 0.03
_PLAIN = 24  # of 255: JPEG's ripples in a plain border stay under this


def usual_place(files: Sequence[Pinned], cache: Cache) -> FacePlace | None:
    """Measured on some of the images. None if most of them show no face."""
    found = detect(files[:: len(files) // _MEASURED + 1], cache)
    places = [_place(face) for face in found if face.count]
    if 2 * len(places) <= len(found):
        return None
    return FacePlace(*map(tuple, np.percentile(places, [1, 50, 99], axis=0).T.round(3).tolist()))


def crop_to_match(file: Pinned, face: Detection, usual: FacePlace) -> Square | None:
    """The square in which a small or off-centre face has the usual size and place. None for a face
    that needs no crop.

    A plain border is no part of the picture. If the face is large enough without the border, the
    square is that picture.
    """
    size, x, y = _place(face)
    limits = (x, usual.x), (y, usual.y)
    centred = all(low - _MARGIN <= at <= high + _MARGIN for at, (low, _, high) in limits)
    if centred and size >= usual.size[0] - _MARGIN:
        return None
    left, top, right, bottom = _picture(decode(file))
    edge, centre = abs(face.square.edge), face.square.centre
    side = max(right - left, bottom - top, edge / usual.size[2])
    if side < max(face.width, face.height) and edge / side >= usual.size[0] - _MARGIN:
        return Square(complex(left + right - side, top + bottom - side) / 2, complex(side))
    side = edge / usual.size[1]
    x = _start(centre.real, side, usual.x, left, right)
    return Square(complex(x, _start(centre.imag, side, usual.y, top, bottom)), complex(side))


def _picture(image: Image.Image) -> tuple[int, int, int, int]:
    """The box that is left without any border in the colour of the corner."""
    border = Image.new("RGB", image.size, image.getpixel((0, 0)))
    differs = ImageChops.difference(image, border).point(lambda value: value > _PLAIN)
    return differs.getbbox() or (0, 0, *image.size)


def _start(centre: float, side: float, shares: Sequence[float], low: int, high: int) -> float:
    """Along one axis, where the square begins. It stays between `low` and `high`, as far as the
    places of the dataset's own faces vary."""
    latest, usual, earliest = (centre - side * share for share in shares)
    inside = sorted([low, usual, high - side])[1]
    return min(max(inside, earliest), latest)


def _place(face: Detection) -> tuple[float, float, float]:
    square = face.square
    size = abs(square.edge) / math.sqrt(face.width * face.height)
    return size, square.centre.real / face.width, square.centre.imag / face.height
