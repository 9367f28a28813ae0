"""Images from outside the evaluated dataset: a corpus, or a second dataset for an augmenter to
draw on. Copies of the evaluated images are removed from both."""

import time
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from fbpbench import progress
from fbpbench.api import Data, Dataset, ImageFile, UserError
from fbpbench.data.faces.survey import survey
from fbpbench.data.images import decoding, duplicates
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.duplicates import signatures_of
from fbpbench.data.images.guard import Guard
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.data.reading.names import IMAGE_SUFFIXES
from fbpbench.errors import indented_list
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, digest, is_content, read_json, walk, write_json

_CLOCK_TICK = 2  # seconds in which a file may change again and keep its times, on FAT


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
    files, faults = _by_hash(path, cache)
    signed, unreadable = survey(files, cache, faces=True)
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


def _by_hash(path: Path, cache: Cache) -> tuple[dict[str, ImageFile], list[str]]:
    """A corpus's files, and a message for each that cannot be read. A large corpus takes minutes to
    read, so a file keeps its hash for as long as the file system says that it has not changed."""
    memory = cache.path("signatures", digest(str(path.resolve()))) / "hashes.json"
    known, kept = read_json(memory) or {}, {}
    found, files, faults = image_files(path), dict[str, ImageFile](), []

    def hashed(file: ImageFile) -> str | None:
        try:
            state = (file if isinstance(file, Path) else path).stat()
            stamp = digest(str(file), state.st_ino, state.st_size, state.st_mtime, state.st_ctime)
            settled = time.time() - max(state.st_mtime, state.st_ctime) > _CLOCK_TICK
            key = known.get(stamp) or content_digest(file)
        except decoding.READ_ERRORS as error:
            faults.append(f"{file}: {error}")
            return None
        if settled:
            kept[stamp] = key
        return key

    with progress.bar(f"Reading {path.name}", len(found)) as advance:
        for file, key in zip(found, decoding.ahead(hashed, found), strict=True):
            if key:
                files.setdefault(key, file)
            advance(1)
    if kept != known:
        with suppress(OSError):  # a read-only cache
            write_json(memory, kept)
    return files, faults


def image_files(path: Path) -> list[ImageFile]:
    """The images at any depth of a folder or a zip. A zip is read in place."""
    files = walk(path) if path.is_dir() else _members(path)
    if others := [str(file) for file in files if not _is_image(file)]:
        progress.note(
            f"Skipping {len(others)} files of {path} that are not {decoding.FORMAT_NAMES} images:"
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


@dataclass(frozen=True)
class Auxiliary:
    data: Data
    digest: str
    """A hash of its images and labels."""
    file_digests: Mapping[Path, str]
    signatures: Sequence[bytes]
    n_left_out: int

    def record(self) -> dict[str, int]:
        return {
            "n_images": len(self.data.samples),
            "n_skipped": len(self.data.problems),
            "n_left_out": self.n_left_out,
        }


def read_auxiliary(
    name: str,
    dataset: Dataset,
    path: Path | None,
    skip_bad: bool,
    guard: Guard,
    cache: Cache,
) -> Auxiliary:
    """Each distinct image of its official training part, or of all of it if it has none."""
    try:
        checked = load_dataset(
            name, dataset, path, frozenset({"classes"}), cache, "augmenter.auxiliary_dir"
        )
        require_usable(checked.data, skip_bad)
    except UserError as error:
        raise UserError(f"The auxiliary dataset cannot be used. {error}") from error
    train = (sample for sample in checked.data.samples if sample.split != "test")
    distinct = {checked.signatures[sample.id]: sample for sample in train}
    overlap = guard.finds(checked.pinned(list(distinct.values())), cache, checked.has_faces)
    kept = [s for s, overlaps in zip(distinct.values(), overlap, strict=True) if not overlaps]
    if not kept:
        raise UserError(
            f"The auxiliary dataset {name!r} has no image that the evaluated one lacks."
        )
    if left_out := sum(overlap):
        progress.note(f"{left_out} images of {name} are in the evaluated data, and left out.")
    rows = [(s.id, checked.digests[s.id], s.score, s.label) for s in kept]
    skipped = [problem for problem in checked.data.problems if problem.image not in checked.digests]
    data = replace(checked.data, samples=kept, problems=skipped)
    files = {sample.image: checked.digests[sample.id] for sample in kept}
    signatures = signatures_of(checked.pinned(kept), cache, checked.has_faces)
    return Auxiliary(data, digest(rows, repr(data.scale)), files, signatures, left_out)
