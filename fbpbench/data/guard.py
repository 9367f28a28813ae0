"""Recognises the evaluated dataset's images in other data, so that nothing trains on them."""

from collections.abc import Sequence
from dataclasses import dataclass

from fbpbench.data import duplicates
from fbpbench.data.faces.copies import faces_among
from fbpbench.data.images import Pinned
from fbpbench.storage.cache import Cache


@dataclass(frozen=True)
class Guard:
    signatures: Sequence[bytes] = ()
    faces: Sequence[Pinned] = ()
    """The guarded images whose faces are compared too."""

    def finds(
        self, files: Sequence[Pinned], signatures: Sequence[bytes], cache: Cache
    ) -> list[bool]:
        """For each file, whether it is a guarded image or a copy of one."""
        whole = duplicates.among(signatures, self.signatures)
        faces = faces_among(files, self.faces, cache) if self.faces else whole
        return [a or b for a, b in zip(whole, faces, strict=True)]
