"""Unlabelled images in a folder or a zip. Images that must not be trained on are removed."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fbpbench import progress
from fbpbench.api import ImageFile, UserError
from fbpbench.data import duplicates, images
from fbpbench.data.guard import Guard
from fbpbench.data.images import Pinned
from fbpbench.data.lookup import IMAGE_SUFFIXES
from fbpbench.errors import indented_list
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, is_content, walk


@dataclass(frozen=True)
class Corpus:
    images: Sequence[ImageFile]
    """Each distinct file once, in the order of their hashes, whatever they are called."""
    digests: Sequence[str]
    signatures: Sequence[bytes]
    n_unreadable: int
    n_left_out: int

    def record(self) -> dict[str, int]:
        return {
            "n_images": len(self.images),
            "n_unreadable": self.n_unreadable,
            "n_left_out": self.n_left_out,
        }


def read_corpus(path: Path, guard: Guard, cache: Cache) -> Corpus:
    """Leaves out each guarded image, and its copies."""
    found, faults = image_files(path), []
    files: dict[str, ImageFile] = {}
    with progress.bar(f"Reading {path.name}", len(found)) as advance:
        for file in found:
            try:
                files.setdefault(content_digest(file), file)
            except images.READ_ERRORS as error:
                faults.append(f"{file}: {error}")
            advance(1)
    signed, unreadable = duplicates.sign(files, cache)
    faults += [f"{files[key]}: {reason}" for key, reason in unreadable.items()]
    if faults:
        progress.note(
            f"Skipping {len(faults)} unreadable images of {path.name}:{indented_list(faults)}"
        )
    readable = [Pinned(files[key], key) for key in sorted(signed)]
    overlap = guard.finds(readable, cache)
    kept = [file for file, overlaps in zip(readable, overlap, strict=True) if not overlaps]
    if left_out := sum(overlap):
        progress.note(f"{left_out} images of {path.name} are in the evaluated data, and left out.")
    if not kept:
        raise UserError(f"{path} has no usable image.")
    signatures = duplicates.signatures_of(kept, cache, faces=True)
    return Corpus(
        [f.file for f in kept], [f.digest for f in kept], signatures, len(faults), left_out
    )


def image_files(path: Path) -> list[ImageFile]:
    """The images at any depth of a folder or a zip. A zip is read in place."""
    files = walk(path) if path.is_dir() else _members(path)
    if others := [str(file) for file in files if not _is_image(file)]:
        progress.note(
            f"Skipping {len(others)} files of {path} that are not {images.FORMAT_NAMES} images:"
            f"{indented_list(others, 5)}"
        )
    return list(filter(_is_image, files))


def _is_image(file: ImageFile) -> bool:
    return file.name.lower().endswith(IMAGE_SUFFIXES)


def _members(path: Path) -> Sequence[ImageFile]:
    try:
        root = zipfile.Path(path).root
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is neither a folder nor a readable zip: {error}.") from error
    return [
        zipfile.Path(root, member.filename)
        for member in root.infolist()
        if not member.is_dir() and all(map(is_content, PureWindowsPath(member.filename).parts))
    ]
