"""Gives plugins and methods the view of each image that `--faces` asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fbpbench.api import Faces, ImageFile, Sample
from fbpbench.data.faces.aligned import FaceCounts, aligned
from fbpbench.data.faces.detection import count_unsearched, detect
from fbpbench.data.images.decoding import Pinned
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest


@dataclass
class Framing:
    """With `aligned`, everything sees aligned faces. With `both`, samples keep their whole images,
    and a backbone also gets the aligned face of each."""

    faces: Faces
    cache: Cache
    digests: dict[ImageFile, str] = field(default_factory=dict)
    """The hashes of the files that have been checked or aligned."""
    unsearched: set[str] | None = None
    """In a dry run, the images in which no face has been looked for yet. They stay whole."""
    _aligned: dict[str, ImageFile] = field(default_factory=dict)
    _sources: dict[ImageFile, ImageFile] = field(default_factory=dict)

    def pin(self, file: ImageFile) -> Pinned:
        """A checked file keeps the hash that it had. A plugin's own file is hashed each time,
        since the plugin may write it again."""
        return Pinned(file, self.digests.get(file) or content_digest(file))

    def images[F: ImageFile](self, files: Sequence[F]) -> Sequence[F | Path]:
        return self._faces_of(files) if self.faces == "aligned" else files

    def samples(self, samples: Sequence[Sample]) -> list[Sample]:
        if self.faces != "aligned":
            return list(samples)
        framed = self._faces_of([sample.image for sample in samples])
        return [replace(s, image=image) for s, image in zip(samples, framed, strict=True)]

    def views[F: ImageFile](
        self, framed: Sequence[F], only: Faces = "both"
    ) -> list[Sequence[F | Path]]:
        """What a backbone reads for files that `images` gave. `only` is its option `framing`."""
        if self.faces != "both" or only == "whole":
            return [framed]
        return [framed, self._faces_of(framed)] if only == "both" else [self._faces_of(framed)]

    def every_view[F: ImageFile](self, framed: Sequence[F], only: Faces = "both") -> list[F | Path]:
        return [file for view in self.views(framed, only) for file in view]

    def source(self, file: ImageFile) -> ImageFile:
        """The image that an aligned face was cut from. Any other file is its own source."""
        return self._sources.get(file, file)

    def face_counts(self, files: Sequence[ImageFile], names: Sequence[str]) -> FaceCounts:
        searched = self.faces != "whole" and self.unsearched is None
        found = detect(list(map(self.pin, files)), self.cache) if searched else []
        return FaceCounts.of(dict(zip(names, found, strict=False)))

    def _faces_of[F: ImageFile](self, files: Sequence[F]) -> list[F | Path]:
        pinned = list(map(self.pin, files))
        new = [image for image in pinned if image.digest not in self._aligned]
        if self.unsearched is not None and count_unsearched(new, self.cache):
            self.unsearched.update(image.digest for image in new)
            return list(files)
        for image, face in zip(new, aligned(new, self.cache) if new else (), strict=True):
            self._aligned[image.digest] = face.file
            if face != image:
                self.digests[face.file], self._sources[face.file] = face.digest, image.file
        faces = (self._aligned[image.digest] for image in pinned)
        return [
            face if isinstance(face, Path) and face in self._sources else file
            for file, face in zip(files, faces, strict=True)
        ]
