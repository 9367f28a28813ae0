"""Recognises known images in other data. Whatever keeps test images and training images apart asks
a guard: corpora, auxiliary datasets, augmenters, checkpoints and `evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass

from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.duplicates import among, any_face, signatures_of
from fbpbench.storage.cache import Cache


@dataclass(frozen=True)
class Guard:
    signatures: Sequence[bytes] = ()
    faces: Sequence[Pinned] = ()
    """Further guarded images. Their faces are looked for only when there is a file to check."""

    def finds(self, files: Sequence[Pinned], cache: Cache, faces: bool = True) -> list[bool]:
        """For each file, whether it is a guarded image or a copy of one. `faces` is false for
        files on which the face detector is of no use."""
        if not (files and (self.signatures or self.faces)):
            return [False] * len(files)
        known = [*self.signatures, *signatures_of(self.faces, cache, faces)]
        return among(signatures_of(files, cache, faces and any_face(known)), known)
