"""Content hashes, and files that are either whole or absent."""

import hashlib
import json
import os
import sys
import threading
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

_LITTER = ("__macosx", "thumbs.db", "desktop.ini", "__pycache__")
_PAUSES = (0.05, 0.2, 0.75, 2, 5) if sys.platform == "win32" else ()
_IN_ZIP = threading.Lock()


def digest(*parts: Any) -> str:
    """A hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def content_digest(path: Path | zipfile.Path) -> str:
    """A hash of a file's bytes, or of the names and bytes of a folder's files."""
    if isinstance(path, zipfile.Path):
        return hashlib.sha256(read_bytes(path)).hexdigest()
    if path.is_dir():
        return digest(list(checksums(path).items()))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(folder: Path) -> dict[str, str]:
    """The hash of each file under a folder, by its path there."""
    return {file.relative_to(folder).as_posix(): content_digest(file) for file in walk(folder)}


def read_bytes(path: Path | zipfile.Path) -> bytes:
    """Threads may call this at once. They take turns in a zip, whose members share one file
    position that some versions of Python do not guard."""
    with _IN_ZIP if isinstance(path, zipfile.Path) else nullcontext():
        return path.read_bytes()


def read_json(path: Path) -> Any:
    """The file's content, or None if it is absent or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return json.loads(path.read_bytes())
    return None


def walk(folder: Path) -> list[Path]:
    """The files under a folder. Hidden files and litter such as Thumbs.db are left out."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [f for f in folders if is_content(f) and (here / f).resolve() not in above]
        found += [here / name for name in names if is_content(name)]
    return sorted(found, key=lambda path: path.parts)  # paths themselves compare slowly


def shown_path(path: Path) -> str:
    """A path as a result may hold it: from the current folder, or else only its name."""
    whole, here = path.absolute(), Path.cwd()
    return whole.relative_to(here).as_posix() if whole.is_relative_to(here) else path.name


def is_content(name: str) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _LITTER


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        move(temporary, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def move(source: Path, target: Path) -> None:
    """One rename. Windows refuses it while a virus scanner or a viewer has the file open, which is
    usually for a moment, so there it is tried for some seconds."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    write_bytes(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())
