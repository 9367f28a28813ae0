"""The cache folder: features, trained models, synthetic images and unpacked data."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import platformdirs
from filelock import FileLock, Timeout

from fbpbench import progress
from fbpbench.storage.files import walk, write_json

Section = Literal["data", "signatures", "pixels", "features", "models", "synthetic", "runs"]


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> "Cache":
        root = os.environ.get("FBPBENCH_CACHE") or platformdirs.user_cache_dir("fbpbench")
        return cls(Path(root).expanduser().absolute())

    def path(self, section: Section, key: str) -> Path:
        # One level down, so that `clear` is safe in a folder that holds the user's own `data`.
        return self.root / "fbpbench-v1" / section / key[:32]

    def folder(self, key: str, fill: Callable[[Path], None]) -> Path:
        """A folder that `fill` makes once, and again if a file in it was lost or cut short."""
        home = self.path("data", key)
        folder, manifest = home / "files", home / "sizes.json"
        with locked(home / ".lock", "these files"):
            with suppress(FileNotFoundError, ValueError):
                if json.loads(manifest.read_bytes()) == _sizes(folder):
                    return folder
            manifest.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            write_json(manifest, _sizes(folder))
        return folder

    def sizes(self) -> dict[str, int]:
        """Bytes in each section."""
        return {s: sum(_sizes(self.path(s, "")).values()) for s in get_args(Section)}

    def clear(self) -> None:
        for section in get_args(Section):
            if self.path(section, "").exists():
                shutil.rmtree(self.path(section, ""))


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold a lock that dies with the process, so that shared work is done once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"Waiting for another process that is working on {what}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _sizes(folder: Path) -> dict[str, int]:
    return {file.relative_to(folder).as_posix(): file.stat().st_size for file in walk(folder)}
