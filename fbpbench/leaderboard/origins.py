"""Remembers what each written table was made from, in a hidden file beside the tables.

That keeps one command from deleting the tables that another made from other results, and lets a
sweep keep the baseline that a table had.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fbpbench.storage.files import digest, read_json, write_json

_FILE = ".fbpbench-tables.json"


@dataclass(frozen=True)
class Origin:
    roots: list[str]
    """A hash for each results folder that was searched."""
    runs: list[str]
    baseline: str | None
    reference: bool = False
    """True if the project's runs were added."""

    def covered_by(self, roots: Collection[str], runs: Collection[str]) -> bool:
        """Whether tables made from these folders and runs take this table's place."""
        return set(self.roots) <= set(roots) or set(self.runs) <= set(runs)


def root_hashes(roots: Iterable[Path], out: Path) -> list[str]:
    """They depend on where each folder lies as seen from `out`, so they hold in a moved project."""
    hashes = set()
    for root in (root.resolve() for root in roots):
        if root.anchor == out.resolve().anchor:  # on Windows, there is no way between two drives
            root = Path(os.path.relpath(root, out.resolve()))
        hashes.add(digest(root.as_posix())[:16])
    return sorted(hashes)


def read_origins(out: Path) -> dict[str, Origin]:
    """By file name."""
    with suppress(ValidationError):
        return TypeAdapter(dict[str, Origin]).validate_python(read_json(out / _FILE))
    return {}


def write_origins(out: Path, origins: Mapping[str, Origin]) -> None:
    write_json(out / _FILE, {name: asdict(origins[name]) for name in sorted(origins)})
