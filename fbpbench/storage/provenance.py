"""Hashes of source code, so that an edit never meets an old result."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from fbpbench.storage.files import content_digest, digest


def package_digest(package: str) -> str:
    return digest([content_digest(file) for file in _files(package)])


def class_digest(cls: type) -> str:
    """A hash of the packages that define a class and its bases, and of the user's own modules
    that those import. Installed libraries are left out: the probe of a backbone covers them."""
    defining = {base.__module__.partition(".")[0] for base in cls.__mro__}
    ignored = sys.stdlib_module_names | {"fbpbench"}
    pending, seen = sorted(defining - ignored), set(defining)
    for package in pending:  # it grows as imports are found
        imported = {name for file in _files(package) for name in _imports(file)} - ignored - seen
        seen |= imported
        pending += sorted(name for name in imported if _is_users_own(name))
    return digest([package_digest(package) for package in pending])


def _places(package: str) -> list[Path]:
    spec = None
    with suppress(ValueError):  # a module with no file to import, such as __main__
        spec = find_spec(package)
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(place) for place in places if place]


def _files(package: str) -> list[Path]:
    nested = ([place] if place.is_file() else place.rglob("*.py") for place in _places(package))
    return [file for files in nested for file in sorted(files) if file.suffix == ".py"]


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError):  # in a file that nothing imports
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _is_users_own(package: str) -> bool:
    """Not one that pip put where it is, in this environment or in another on the path."""
    return not all(
        place.parent.name in ("site-packages", "dist-packages")
        or any(place.parent.glob(f"{package}-*.dist-info"))
        for place in _places(package)
    )
