"""Prepares new photos for a model that learnt from faces."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fbpbench import progress
from fbpbench.analysis.restore import restored_plugin
from fbpbench.api import FacePlace, UserError
from fbpbench.data.faces.aligned import Doubts, cut_out
from fbpbench.data.faces.detection import detect
from fbpbench.data.faces.placement import crop_to_match
from fbpbench.data.images import Pinned
from fbpbench.errors import indented_list
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache


def photos_to_score(result: Result, photos: Mapping[Path, Pinned]) -> dict[Path, Pinned]:
    """For each photo with a face, the image to give the run's models."""
    usual, cache = _learnt_place(result), Cache.default()
    if usual is None:
        return dict(photos)
    faces = dict(zip(photos, detect(list(photos.values()), cache), strict=True))
    doubts = Doubts.of({str(path): face for path, face in faces.items()})
    doubts.tell("to score", "The model learnt from faces, so they get no prediction")
    faces = {path: face for path, face in faces.items() if face.count}
    crops = {}
    if any(result.maker_of(split).faces != "aligned" for split in result.splits):
        squares = ((path, crop_to_match(photos[path], face, usual)) for path, face in faces.items())
        crops = {path: square for path, square in squares if square}
    if crops:
        progress.note(
            f"Images with a small or off-centre face: {len(crops):,}. They are cropped as the "
            f"training images were:{indented_list(map(str, crops))}"
        )
    cropped = cut_out({photos[path]: crop for path, crop in crops.items()}, cache)
    return {path: cropped.get(photos[path], photos[path]) for path in faces}


def _learnt_place(result: Result) -> FacePlace | None:
    """Earlier versions did not record it, but a named dataset declares it."""
    data = result.record["data"]
    if "face_place" in data:
        place = data["face_place"]
        return FacePlace(*(tuple(place[key]) for key in ("size", "x", "y"))) if place else None
    declared: FacePlace | None = None
    with suppress(UserError):
        declared = restored_plugin(result, "dataset", {}).plugin.face_place
    return declared
