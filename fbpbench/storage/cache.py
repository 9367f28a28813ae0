"""The cache folder: features, trained models, synthetic images and unpacked data."""

import errno
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import platformdirs
from filelock import FileLock, Timeout

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.storage import costs
from fbpbench.storage.files import checksums, read_json, walk, write_json

Section = Literal[
    "data", "signatures", "faces", "pixels", "features", "models", "synthetic", "runs"
]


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
        """A folder that `fill` makes once, and again if a file in it was lost or changed."""
        home = self.path("data", key)
        folder, manifest = home / "files", home / "checksums.json"
        costs.using(costs.READING, home, [key])
        with locked(home / ".lock", "these files"):
            if read_json(manifest) != checksums(folder):
                manifest.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                with costs.making(home, [key]):
                    fill(folder)
                write_json(manifest, checksums(folder))
        return folder

    def sizes(self) -> dict[str, int]:
        """The number of bytes in each section."""
        folders = {section: self.path(section, "") for section in get_args(Section)}
        return {name: sum(f.stat().st_size for f in walk(home)) for name, home in folders.items()}

    def clear(self) -> None:
        for mark in self._users.glob("*.lock"):
            try:
                with FileLock(mark, timeout=0):
                    pass
            except Timeout:
                raise UserError(
                    "Another fbpbench command is using the cache, so nothing was deleted. "
                    "Clear the cache when that command has ended."
                ) from None
            mark.unlink(missing_ok=True)  # left by a process that was killed
        for section in get_args(Section):
            if self.path(section, "").exists():
                shutil.rmtree(self.path(section, ""))

    @property
    def _users(self) -> Path:
        return self.root / "fbpbench-v1" / "users"


@contextmanager
def using_cache() -> Iterator[None]:
    """While this is open, `cache clear` refuses. It also serves as a decorator."""
    mark = Cache.default()._users / f"{uuid.uuid4().hex}.lock"
    try:
        with locked(mark, "the cache"):
            yield
    finally:
        with suppress(OSError):
            mark.unlink()


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold a lock that dies with the process, so that shared work is done once.

    A folder that this process cannot write to needs no lock, since it will only be read.
    """
    lock = FileLock(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except Timeout:
        progress.note(f"Waiting for another process that is working on {what}.")
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    try:
        yield
    finally:
        lock.release()
