"""Where the faces lie in a dataset's images, and how to crop a new photo to match."""

import math
from collections.abc import Sequence

import numpy as np

from fbpbench.api import FacePlace
from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.faces.geometry import Square
from fbpbench.data.images import Pinned
from fbpbench.storage.cache import Cache

_MEASURED = 500
_MARGIN = 0.03


def usual_place(files: Sequence[Pinned], cache: Cache) -> FacePlace | None:
    """Measured on some of the images. None if most of them show no face."""
    found = detect(files[:: len(files) // _MEASURED + 1], cache)
    places = [_place(face) for face in found if face.count]
    if 2 * len(places) <= len(found):
        return None
    return FacePlace(*map(tuple, np.percentile(places, [1, 50, 99], axis=0).T.round(3).tolist()))


def crop_to_match(face: Detection, usual: FacePlace) -> Square | None:
    """The square in which a small or off-centre face has the usual size and place. None for a face
    that needs no crop."""
    size, x, y = _place(face)
    limits = (x, usual.x), (y, usual.y)
    centred = all(low - _MARGIN <= at <= high + _MARGIN for at, (low, _, high) in limits)
    if centred and size >= usual.size[0] - _MARGIN:
        return None
    side = abs(face.square.edge) / usual.size[1]
    return Square(face.square.centre - side * complex(usual.x[1], usual.y[1]), complex(side))


def _place(face: Detection) -> tuple[float, float, float]:
    square = face.square
    size = abs(square.edge) / math.sqrt(face.width * face.height)
    return size, square.centre.real / face.width, square.centre.imag / face.height
