"""The file handling that the harness lends to datasets: `api.Files`."""

import shutil
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from fbpbench import progress
from fbpbench.api import Finder, Row, Table, TableFormat, UserError
from fbpbench.data.reading import tables
from fbpbench.data.reading.names import ImageFinder
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, digest, walk

MAX_ZIP_BYTES = 200 * 2**30
MAX_ZIP_FILES = 2_000_000


@dataclass(frozen=True)
class DataFiles:
    cache: Cache
    of_finished_run: bool = False
    """True if the labels that are read will be checked against a result's fingerprint."""
    _said: set[str] = field(default_factory=set)
    _finders: dict[tuple[Path, str | None], Finder] = field(default_factory=dict)

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            progress.note(message)

    def ambiguous(self, message: str) -> None:
        if not self.of_finished_run:
            raise UserError(message)
        self.note(message)

    def table(self, path: Path, form: TableFormat) -> list[Row]:
        return tables.read_table(path, form)

    def open_table(self, path: Path, form: TableFormat) -> Table:
        return tables.open_table(path, form)

    def unpack(self, path: Path) -> Path:
        if path.is_dir():
            return path
        try:
            with zipfile.ZipFile(path) as archive:
                _check_zip(path, archive.infolist())
                return self.derived(["zip", path], lambda folder: _extract(path, archive, folder))
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"{path} is neither a folder nor a readable zip: {error}.") from error

    def walk(self, folder: Path) -> list[Path]:
        return walk(folder)

    def finder(self, folder: Path, pattern: str | None = None) -> Finder:
        if (folder, pattern) not in self._finders:
            self._finders[folder, pattern] = ImageFinder(folder, pattern, self.note)
        return self._finders[folder, pattern]

    def derived(self, key: Sequence[object], fill: Callable[[Path], None]) -> Path:
        parts = [content_digest(part) if isinstance(part, Path) else part for part in key]
        return self.cache.folder(digest(parts), fill)


def _check_zip(path: Path, members: Sequence[zipfile.ZipInfo]) -> None:
    if len(members) > MAX_ZIP_FILES or sum(m.file_size for m in members) > MAX_ZIP_BYTES:
        raise UserError(
            f"{path} unpacks to over the limit of {MAX_ZIP_BYTES // 2**30} GiB or "
            f"{MAX_ZIP_FILES:,} files. Unpack it yourself and give the folder."
        )
    for member in members:
        name = PureWindowsPath(member.filename)  # reads both kinds of slash
        if name.anchor or ".." in name.parts:
            raise UserError(f"{path} holds {member.filename!r}, which points outside its folder.")


def _extract(path: Path, archive: zipfile.ZipFile, folder: Path) -> None:
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"{path} unpacks to {size / 2**30:.1f} GiB, more than is free for the cache. "
            "Set FBPBENCH_CACHE to a folder on a larger disk."
        )
    with progress.bar(f"Unpacking {path.name}", len(members)) as advance:
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as Windows tools write them
            archive.extract(member, folder)
            advance(1)
