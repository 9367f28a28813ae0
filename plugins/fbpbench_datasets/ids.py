"""How images are named in results and messages. No name shows where they lie on this machine."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path, PureWindowsPath

from fbpbench.api import Finder


def image_ids(images: Collection[Path], home: Path) -> dict[Path, str]:
    """Each image's file name, or a relative path where several images share that name.

    The path starts at `home` if all the images lie there, and otherwise at their common parent.
    """
    distinct = set(images)
    if not all(image.is_relative_to(home) for image in distinct):
        one_drive = len({image.anchor for image in distinct}) == 1
        home = Path(os.path.commonpath([image.parent for image in distinct]) if one_drive else "")
    depth = len(home.parts)
    uses = Counter(image.name for image in distinct)
    namesakes = [image for image in distinct if uses[image.name] > 1]
    # With only the root in common, a relative path would spell out the absolute one.
    start = depth if depth > 1 else -_telling_parts(namesakes)
    names = {image: image.name for image in distinct}
    names |= {image: "/".join(image.parts[start:]) for image in namesakes}
    return {image: unicodedata.normalize("NFC", name) for image, name in names.items()}


def _telling_parts(images: Collection[Path]) -> int:
    """The fewest last parts of their paths that tell these images apart."""
    count = 1
    while len({image.parts[-count:] for image in images}) < len(images):
        count += 1
    return count


def name_hash(name: str) -> str:
    """It lets code point to an image of a dataset without listing the dataset's names."""
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def shown_name(listed: str) -> str:
    """A listed name as a result may show it: an absolute path or a URL is cut to its file name."""
    path = PureWindowsPath(listed)  # reads both kinds of slash
    return path.name if path.anchor or "://" in listed or listed.startswith("~") else listed


def unlisted(find: Finder, listed: Iterable[Path]) -> list[str]:
    """The images in the finder's folder that no row lists."""
    others = set(find.images) - set(listed)
    return sorted(image.relative_to(find.folder).as_posix() for image in others)
