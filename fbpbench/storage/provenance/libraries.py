"""Installed libraries are identified by their versions. All other code is hashed."""

import re
import sys
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from fbpbench.storage.files import digest
from fbpbench.storage.provenance.sources import EditedWhileRunning


@dataclass(frozen=True)
class Library:
    package: str
    folder: Path
    versions: tuple[str, ...]
    """Its own version first, then those of the libraries that it requires."""

    def require_unchanged(self) -> None:
        if self.versions and _versions(self.package, self.folder) != self.versions:
            raise EditedWhileRunning(f"The installed package {self.package}")


_first_seen: dict[str, tuple[ModuleSpec, Library | None]] = {}


def is_harness(module: str) -> bool:
    return module.partition(".")[0] == "fbpbench"


def is_built_in(module: str) -> bool:
    """Whether a module is the harness's, or that of a plugin that comes with it."""
    return is_harness(module) or module.partition(".")[0] in _built_in_plugins()


def library_of(module: str) -> Library | None:
    """None for the user's own code, for a plugin's, and for fbpbench's."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return Library(package, Path(), ())
    if not package or is_built_in(package):
        return None
    # A loaded package keeps the version that it had when it was first seen.
    spec = getattr(sys.modules.get(package), "__spec__", None)
    if spec is None:
        return None if package in sys.modules else _library(package, find_spec(package))
    if package not in _first_seen or _first_seen[package][0] is not spec:
        _first_seen[package] = spec, _library(package, spec)
    return _first_seen[package][1]


def _library(package: str, spec: ModuleSpec | None) -> Library | None:
    place = spec and next(iter(spec.submodule_search_locations or ()), spec.origin)
    versions = place and _versions(package, Path(place).parent)
    return Library(package, Path(place).parent, versions) if place and versions else None


def _versions(package: str, folder: Path) -> tuple[str, ...]:
    return _versions_at(package, folder, folder.stat().st_mtime_ns if folder.exists() else 0)


@cache
def _versions_at(package: str, folder: Path, last_install: int) -> tuple[str, ...]:
    likely = (metadata.distributions(name=name, path=[str(folder)]) for name in (package, None))
    owner = next((found for found in chain(*likely) if _owns(found, package)), None)
    if owner is None or owner.entry_points.select(group="fbpbench"):
        return ()
    versions, pending = {}, [owner]
    for found in pending:  # the list grows as requirements are found
        name = _plain(found.name)
        if name in versions:
            continue
        versions[name] = f"{name} {found.version}"
        if found.read_text("direct_url.json"):  # from a folder or git, where versions rarely rise
            lines = sorted((found.read_text("RECORD") or "").splitlines())
            own = [line for line in lines if line.startswith(package) and ".dist-info" not in line]
            versions[name] += digest(own)
        # Following torch's or timm's requirements would let a new certifi outdate every result.
        if name not in _our_requirements():
            for required in _requirements(found):
                pending += list(metadata.distributions(name=required))[:1]
    return tuple(versions.values())


def _owns(found: metadata.Distribution, package: str) -> bool:
    if record := found.read_text("RECORD"):
        return any(f"\n{package}{mark}" in f"\n{record}" for mark in "/.")
    # A system's package manager writes no list of files. Neither does an editable install, whose
    # code must be hashed, but that lies outside site-packages.
    installed = Path(str(found.locate_file(""))).name in ("site-packages", "dist-packages")
    names = [_plain(found.name), *(found.read_text("top_level.txt") or "").split()]
    return installed and package in names


@cache
def _built_in_plugins() -> set[str]:
    points = metadata.distribution("fbpbench").entry_points.select(group="fbpbench")
    return {point.module for point in points}


@cache
def _our_requirements() -> list[str]:
    return ["fbpbench", *_requirements(metadata.distribution("fbpbench"))]


def _requirements(found: metadata.Distribution) -> list[str]:
    lines = (line for line in found.requires or () if "extra ==" not in line)
    return [_plain(re.split(r"[^\w.-]", line)[0]) for line in lines]


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
