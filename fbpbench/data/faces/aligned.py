"""Aligned faces as image files in the cache, so that plugins read them like any image."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fbpbench import progress
from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.faces.geometry import Square
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.errors import indented_list
from fbpbench.storage import costs
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, digest, write_bytes
from fbpbench.storage.provenance.code import code_digest

SIDE = 256


@dataclass(frozen=True)
class FaceCounts:
    """The names of the images that do not show exactly one face."""

    none: list[str]
    several: list[str]

    @classmethod
    def of(cls, found: Mapping[str, Detection]) -> "FaceCounts":
        return cls(
            [name for name, face in found.items() if face.count == 0],
            [name for name, face in found.items() if face.count > 1],
        )

    def tell(self, where: str) -> None:
        for names, what, outcome in (
            (self.none, "no face", "They are used whole"),
            (self.several, "several faces", "The largest face is used"),
        ):
            if names:
                listed = indented_list(names)
                progress.note(f"Images {where} with {what}: {len(names):,}. {outcome}:{listed}")


def aligned(files: Sequence[Pinned], cache: Cache) -> list[Pinned]:
    """Each image's aligned face, or the image itself if it has none."""
    faces = zip(files, detect(files, cache), strict=True)
    cut = _cut_out({file: face.square for file, face in faces if face.count}, cache)
    return [cut.get(file, file) for file in files]


def _cut_out(squares: Mapping[Pinned, Square], cache: Cache) -> dict[Pinned, Pinned]:
    """A PNG of a square of each image. Its name ends in its own hash, which reveals damage."""
    folder = cache.path("faces", code_digest(_png, Square, decoding.decode))
    stored = {path.stem.partition("-")[0]: path for path in folder.glob("*.png")}
    names = {file: digest(file.digest, repr(square))[:32] for file, square in squares.items()}
    found = {}
    for file, name in names.items():
        if (path := stored.get(name)) and path.stem.endswith(
            (content := content_digest(path))[:16]
        ):
            found[file] = Pinned(path, content)

    def write(file: Pinned) -> Pinned:
        png = _png(file, squares[file])
        content = hashlib.sha256(png).hexdigest()
        write_bytes(path := folder / f"{names[file]}-{content[:16]}.png", png)
        return Pinned(path, content)

    missing = [file for file in squares if file not in found]
    costs.using("Aligning faces", folder, names.values())
    making = costs.making(folder, [names[file] for file in missing])
    with making, progress.bar("Aligning faces", len(missing)) as advance:
        for file, made in zip(missing, decoding.ahead(write, missing), strict=True):
            found[file] = made
            advance(1)
    return found


def _png(file: Pinned, square: Square) -> bytes:
    buffer = io.BytesIO()
    square.cut(decoding.decode(file), SIDE).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
