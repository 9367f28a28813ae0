"""Writes a new plugin's package."""

import re
from importlib.util import find_spec
from pathlib import Path

from fbpbench.api import API_VERSION, UserError
from fbpbench.config.registry import discover
from fbpbench.storage.files import write_bytes
from fbpbench.templates import render


def write_package(kind: str, name: str, parent: Path) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise UserError(f"{name!r} cannot be a name. Use small letters, digits and single dashes.")
    folder, package = parent / f"fbpbench-{name}", f"fbpbench_{name.replace('-', '_')}"
    if folder.exists():
        raise UserError(f"{folder} already exists.")
    if name in discover().names(kind) or find_spec(package):
        raise UserError(f"An installed plugin already uses the name {name!r}. Choose another.")
    cls = re.sub("[-_]", "", name.title()) + kind.title() + "Plugin"
    for path, template in {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{package}/__init__.py": "hooks.py",
        f"{package}/{kind}.py": f"{kind}.py",
        f"tests/test_{package}.py": "test.py",
    }.items():
        text = render(
            f"plugin/{template}.jinja",
            kind=kind,
            name=name,
            package=package,
            cls=cls,
            api=API_VERSION,
        )
        write_bytes(folder / path, text.encode())
    return folder
