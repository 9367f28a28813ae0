"""Compares the code that Python has loaded with its files, which may have been edited since."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from fbpbench.api import UserError
from fbpbench.storage.files import content_digest
from fbpbench.storage.provenance import bytecode
from fbpbench.storage.provenance.data_files import named_files

_FILLERS = ("add", "append", "extend", "setdefault", "update")
_EMPTY: tuple[object, ...] = (None, 0, [], {}, set())


class EditedWhileRunning(UserError):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"{what} has changed since Python loaded it, so the old code would run. Restart Python "
            "(in a notebook, the kernel; on a cluster, the workers) and run again. For a module of "
            "your own, it is enough to reload it and repeat any `from ... import`."
        )


@dataclass(frozen=True)
class Source:
    """A module's file, as it was when this process first saw the loaded module."""

    spec: ModuleSpec
    path: Path
    text: bytes
    settings: Mapping[Path, str]
    """The hashes of the data files that the module may have read once and then kept."""
    caches: frozenset[str]
    """Variables that start empty and that the module's own code fills."""
    effects: str
    """The statements that act when the module is imported, such as `torch.set_x(1)`."""

    def require_unchanged(self) -> None:
        text = self.path.read_bytes() if self.path.exists() else b""
        if text != self.text and _behaviour(text) != _behaviour(self.text):
            raise EditedWhileRunning(self.path)
        for file, before in self.settings.items():
            if file.exists() and content_digest(file) != before:
                raise EditedWhileRunning(file)

    def require_has(self, code: CodeType) -> None:
        """Catches an edit that came after the import, but before the module was first seen."""
        if code in self._functions or not self.path.match(Path(code.co_filename).name):
            return
        if bytecode.behaviour(code) not in map(bytecode.behaviour, self._functions):
            raise EditedWhileRunning(self.path)

    @cached_property
    def _functions(self) -> list[CodeType]:
        return list(bytecode.nested(_compiled(self.text)))


_first_seen: dict[str, Source] = {}


def source_of(variables: Mapping[str, Any]) -> Source | None:
    """The source of the module that has these global variables. A script or notebook has none."""
    spec, name = variables.get("__spec__"), variables.get("__name__")
    # Other loaders, such as pytest's, rewrite the code, which then never matches its file.
    if spec is None or name == "__main__" or type(spec.loader) is not SourceFileLoader:
        return None
    # Importing a module afresh, or reloading it, gives it a new spec.
    if spec.name not in _first_seen or _first_seen[spec.name].spec is not spec:
        path = Path(spec.origin)
        try:
            text = path.read_bytes()
            tree = ast.parse(text)
        except (FileNotFoundError, SyntaxError) as error:
            raise EditedWhileRunning(path) from error
        filled = (name for name in _filled(tree) if name in variables)
        caches = frozenset(name for name in filled if _is_empty(variables[name]))
        remembers = bool(caches) or any(map(_is_memoised, list(variables.values())))
        # A name in a package's code, such as labels.csv, is not a setting in the current folder.
        folders = [path.parent] if spec.parent else [path.parent, Path.cwd()]
        settings = named_files(list(_texts(tree, in_functions=remembers)), folders)
        effects = "\n".join(ast.unparse(node) for node in tree.body if _acts(node))
        _first_seen[spec.name] = Source(spec, path, text, settings, caches, effects)
    return _first_seen[spec.name]


def _compiled(text: bytes) -> CodeType:
    return compile(text, "", "exec", dont_inherit=True)


def _behaviour(text: bytes) -> str | None:
    try:
        return bytecode.behaviour(_compiled(text))
    except SyntaxError:
        return None


def _texts(node: ast.AST, in_functions: bool) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif in_functions or not isinstance(node, ast.FunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _texts(child, in_functions)


def _filled(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Global(names):
                yield from names
            case ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Call(ast.Attribute(ast.Name(name), method)) if method in _FILLERS:
                yield name


def _is_empty(value: object) -> bool:
    return any(isinstance(value, type(empty)) and value == empty for empty in _EMPTY)


def _is_memoised(value: object) -> bool:
    return hasattr(type(value), "cache_clear")


def _acts(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Call()) | ast.Assign([ast.Attribute(), *_]):
            return True
    return False
