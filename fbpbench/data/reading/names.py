"""Matches the names in a table to image files, or to ids, however its author spelt the paths.

A name often differs from its file's path, because it was written on another machine. Such a name
is accepted when only one file fits it, and nothing else suggests that its own file is missing.
"""

import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote, urlsplit

from fbpbench.storage.files import walk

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
_MISSING = "there is no such image"
_LISTED_SUFFIXES = (*IMAGE_SUFFIXES, ".gif", ".ppm", ".pgm", ".dng", ".cr2", ".nef")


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


@dataclass(frozen=True)
class _Match:
    image: Path
    prefix: Parts = ()
    """The leading folders of the name that are not in the image's path."""
    respelt: str = ""
    """The listed file name, if its extension or its leading zeros are not the file's."""


class ImageFinder:
    def __init__(self, folder: Path, pattern: str | None, note: Callable[[str], None]) -> None:
        self._note = note
        self.folder = folder
        self.images = [file for file in walk(folder) if file.suffix.lower() in IMAGE_SUFFIXES]
        self._pattern = pattern
        self._depth = len(folder.parts)
        self._parts = {image: name_parts(str(image)) for image in self.images}
        self._subfolders = {
            name.casefold() for parts in self._parts.values() for name in parts[self._depth : -1]
        }
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_loose_name: dict[str, list[Path]] = defaultdict(list)
        for image, parts in self._parts.items():
            if pattern:
                names = set(_ids("/".join(parts[self._depth :]), pattern))
            else:
                names = {parts[-1].casefold(), _stem(parts[-1]).casefold()}
            for name in names:
                self._by_name[name].append(image)
            for name in set(map(_loose, names)):
                self._by_loose_name[name].append(image)
        self._warned = False

    def __call__(self, name: str) -> Path:
        match = self._match(name)
        if match.respelt and not self._pattern:  # only the other names can show that this is safe
            raise LookupError(_MISSING)
        if match.prefix and not self._warned:
            self._warned = True
            self._note(f"Some names fit only by their end: {self._example(name, match)}.")
        return match.image

    def __contains__(self, name: str) -> bool:
        return bool(self._candidates(_listed_parts(name))[0])

    def all(self, names: Iterable[str]) -> dict[str, Path | LookupError]:
        found: dict[str, Path | LookupError] = {}
        matches = {}
        for name in dict.fromkeys(names):
            try:
                matches[name] = self._match(name)
                found[name] = matches[name].image
            except LookupError as error:
                found[name] = LookupError(str(error))  # without the traceback, which is large
        for name in _doubtful(matches):
            found[name] = self._other_image(matches.pop(name).image)
        if loose := [name for name, match in matches.items() if match.prefix or match.respelt]:
            self._note(
                f"Names that differ from the path of the one file that fits them: {len(loose):,}. "
                f"For example, {self._example(loose[0], matches[loose[0]])}."
            )
        return found

    def _candidates(self, listed: Parts) -> tuple[list[Path], str]:
        """The images that have the listed file name, and that name if it had to be respelt."""
        if not listed:
            return [], ""
        name = ("/".join(listed) if self._pattern else listed[-1]).casefold()
        if name in self._by_name:
            return self._by_name[name], ""
        return self._by_loose_name.get(_loose(name), []), name

    def _match(self, name: str) -> _Match:
        listed = _listed_parts(name)
        if not listed:
            raise LookupError("no image is named")
        candidates, respelt = self._candidates(listed)
        if not candidates:
            raise LookupError(_MISSING)
        if self._pattern:
            listed = listed[-1:]
        ranks = {image: self._rank(listed, image) for image in candidates}
        top = max(ranks.values())
        best = [image for image, rank in ranks.items() if rank == top]
        if len(best) > 1:
            rivals = " or ".join(map(self._shown, best[:3]))
            raise LookupError(f"it could be {rivals}; list its folder and extension")
        prefix = listed[: -_shared(listed, self._parts[best[0]])]
        if prefix and prefix[-1].casefold() in self._subfolders:
            raise self._other_image(best[0])  # its folder is here, and the file is not in it
        return _Match(best[0], tuple(part.casefold() for part in prefix), respelt)

    def _rank(self, listed: Parts, image: Path) -> tuple[object, ...]:
        """Higher for more folders in common, then for a whole path, then for exact letter case."""
        if self._pattern:
            return ()
        parts = self._parts[image][self._depth :]
        shared = _shared(listed, parts)
        same_case = parts[-shared:-1] == listed[-shared:-1] and parts[-1].startswith(listed[-1])
        return shared, shared == len(parts), same_case

    def _other_image(self, image: Path) -> LookupError:
        return LookupError(f"{_MISSING} ({self._shown(image)} seems to be another one)")

    def _example(self, name: str, match: _Match) -> str:
        return f"{name} is taken to be {self._shown(match.image)}"

    def _shown(self, image: Path) -> str:
        return image.relative_to(self.folder).as_posix()


def _doubtful(matches: Mapping[str, _Match]) -> list[str]:
    """The names whose inexact match is contradicted by the other names."""
    prefixes = {match.prefix for match in matches.values()}
    doubtful, claims = [], {}
    for name, match in matches.items():
        # If `a.jpg` is found as listed, `batch2/b.jpg` must be in batch2. An absolute path, though,
        # says nothing about where relative ones start.
        shortest = 1 if _starts_elsewhere(name) else 0
        if any(match.prefix[:n] in prefixes for n in range(shortest, len(match.prefix))):
            doubtful.append(name)
        else:
            claims[name] = match.image, match.prefix[-1:], match.respelt
    # `batch1/a.jpg` and `batch2/a.jpg`, or `a.jpg` and `a.png`, are not both the one file.
    spellings = Counter(image for image, _, _ in set(claims.values()))
    return doubtful + [
        name
        for name, (image, folder, respelt) in claims.items()
        if spellings[image] > 1 and (folder or respelt)
    ]


def _starts_elsewhere(name: str) -> bool:
    return bool(PureWindowsPath(name).anchor) or "://" in name or name.startswith(("~", ".."))


def _listed_parts(name: str) -> Parts:
    if re.match(r"\w+://[^\[\]]+$", name):
        return name_parts(unquote(urlsplit(name).path))
    return name_parts(name)


def _shared(listed: Parts, parts: Parts) -> int:
    """How many last parts two paths share, given that their file names fit."""
    count = 1
    for ours, theirs in zip(listed[-2::-1], parts[-2::-1], strict=False):
        if ours.casefold() != theirs.casefold():
            break
        count += 1
    return count


def _stem(name: str) -> str:
    path = PurePosixPath(name)
    return path.stem if path.suffix.lower() in _LISTED_SUFFIXES else name


def _loose(name: str) -> str:
    """A name without its extension. A number also loses its leading zeros, as in a spreadsheet."""
    stem = _stem(name)
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _ids(path: str, pattern: str) -> Iterator[str]:
    """Each text that `{}` can stand for, where the pattern matches the last parts of the path."""
    parts = name_parts(pattern.casefold())
    before, _, after = "/".join(parts).partition("{}")
    text = "/".join(path.casefold().split("/")[-len(parts) :])
    # An id never begins or ends inside a number, so `*{}.jpg` does not take 11.jpg for 1.
    cuts = [n for n in range(len(text) + 1) if not re.fullmatch(r"\d\d", text[n - 1 : n + 1])]
    starts = [n for n in cuts if fnmatch.fnmatchcase(text[:n], before)]
    endings = (after, after + PurePosixPath(text).suffix)
    ends = [n for n in cuts if any(fnmatch.fnmatchcase(text[n:], end) for end in endings)]
    return (text[start:end] for start in starts for end in ends if start < end)
