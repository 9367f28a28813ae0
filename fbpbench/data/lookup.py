"""Matches the names in a list to ids, however the list's author spelt the paths."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".heic",
    ".heif",
    ".avif",
)

Parts = tuple[str, ...]


class NameIndex:
    """A name matches a path if one ends with the other. An exact spelling wins over a loose one."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_last: dict[str, list[tuple[Parts, str]]] = defaultdict(list)
        for path in paths:
            parts = name_parts(path)
            self._by_last[parts[-1].casefold()].append((parts, path))
            last = PurePosixPath(parts[-1])
            if last.suffix.lower() in IMAGE_SUFFIXES:
                self._by_last[last.stem.casefold()].append(((*parts[:-1], last.stem), path))

    def find(self, name: str) -> str:
        """The one path that a name means, or a LookupError that says why not."""
        wanted = name_parts(name)
        if not wanted:
            raise LookupError("no image is named")
        ranked = defaultdict(list)
        for parts, path in self._by_last.get(wanted[-1].casefold(), ()):
            shared = min(len(parts), len(wanted))
            ours, theirs = "/".join(parts[-shared:]), "/".join(wanted[-shared:])
            if ours.casefold() == theirs.casefold():
                ranked[shared, len(parts) == shared, ours == theirs].append(path)
        if not ranked:
            raise LookupError("there is no such image")
        best = ranked[max(ranked)]
        if len(best) > 1:
            raise LookupError(f"it could be {' or '.join(best[:3])}; list its folder and extension")
        return best[0]


def name_parts(name: str) -> Parts:
    """The folders and file name of a path that has either kind of slash."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).parts
