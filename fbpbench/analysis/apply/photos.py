"""Brings new photos upright and to the framing that a model learnt, or says why it cannot."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fbpbench import progress
from fbpbench.analysis.apply import earlier
from fbpbench.api import FacePlace
from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.faces.geometry import Square
from fbpbench.data.faces.placement import Crop, crop_to_match
from fbpbench.data.faces.upright import upright_faces
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest

AS_IT_IS = "used as it is"
_LEAST_SHARE = 0.9  # of the framing, that the photo must fill
_MOST_TILT = 35  # degrees
_LARGEST_FACE = 1024  # pixels
_TURNS = "", "a quarter turn anticlockwise", "half a turn", "a quarter turn clockwise"


@dataclass(frozen=True)
class Photo:
    file: Pinned | None
    """The image to give the models, or None if it gets no score."""
    note: str


@dataclass(frozen=True)
class Learnt:
    place: FacePlace
    aspect: Sequence[float]
    views: set[str]
    """The values of `--faces` among the run's models."""


def photos_to_score(learnt: Learnt, files: Sequence[Pinned], scratch: Path) -> list[Photo]:
    """Turned and cropped photos are written into `scratch`."""
    distinct, cache = list({file.digest: file for file in files}.values()), Cache.default()
    faces, photos = dict(zip(distinct, upright_faces(distinct, cache), strict=True)), {}
    with progress.bar("Framing photos", len(faces)) as advance:
        framed = decoding.ahead(lambda file: _framed(file, faces[file], learnt, scratch), faces)
        for file, photo in zip(faces, framed, strict=True):
            photos[file.digest] = photo
            advance(1)
    if learnt.views != {"whole"}:
        kept = {key: photo.file for key, photo in photos.items() if photo.file}
        for key, face in zip(kept, detect(list(kept.values()), cache), strict=True):
            if not face.count or abs(_tilt(face.square)) > 60:
                photos[key] = Photo(None, "no score: the face could not be aligned")
    return [photos[file.digest] for file in files]


def _framed(file: Pinned, found: Detection, learnt: Learnt, scratch: Path) -> Photo:
    if not found.count:
        return Photo(None, "no score: no face was found")
    image, face, done = decoding.decode(file), found.square, []
    if turns := round(_tilt(face) / 90) % 4:
        corner = (face.corner - complex(*image.size) / 2) / 1j**turns
        image = image.rotate(90 * turns, expand=True)
        face = Square(corner + complex(*image.size) / 2, face.edge / 1j**turns)
        done.append(f"turned upright by {_TURNS[turns]}")
    if learnt.views == {"aligned"}:
        side = abs(face.edge) / max(1, learnt.place.size[2])
        crop = Crop.around(face.centre, side, side)
    elif abs(_tilt(face)) > _MOST_TILT:
        return Photo(None, f"no score: the face is tilted by {abs(_tilt(face)):.0f} degrees")
    else:
        crop = crop_to_match(image, face, learnt.place, learnt.aspect)
    if crop.share_in(image) < _LEAST_SHARE:
        return Photo(None, "no score: it is cut closer than the training images")
    if learnt.views != {"aligned"} and crop != Crop(0, 0, *image.size):
        image = crop.cut(image)
        done.append("cropped as the training images were")
    if done:
        path = scratch / f"{file.digest}.png"
        image.reduce(math.ceil(abs(face.edge) / _LARGEST_FACE)).save(path, compress_level=1)
        file = Pinned(path, content_digest(path))
    if learnt.views != {"whole"}:
        done.append("aligned")
    if found.count > 1:
        done.append(f"the largest of {found.count} faces")
    return Photo(file, "; ".join(done) or AS_IT_IS)


def _tilt(face: Square) -> float:
    """In degrees, clockwise."""
    return math.degrees(cmath.phase(face.edge))


def learnt_framing(result: Result) -> Learnt | None:
    """None if the run's images did not show faces."""
    data = result.record["data"]
    if not (found := data["face_place"] if "face_place" in data else earlier.face_place(result)):
        return None
    place = FacePlace(tuple(found["size"]), tuple(found["x"]), tuple(found["y"]))
    views: set[str] = {result.maker_of(split).faces for split in result.splits}
    return Learnt(place, found.get("aspect", earlier.ANY_ASPECT), views)
