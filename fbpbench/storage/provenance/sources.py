"""A module's source: its hash, what it imports, and whether Python still runs what its file has."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType

from fbpbench.api import UserError
from fbpbench.storage.files import digest


class EditedWhileRunning(UserError):
    def __init__(self, what: object) -> None:
        super().__init__(
            f"{what} has changed since Python loaded it, so the old code would run. Restart Python "
            "(in a notebook, the kernel; on a cluster, the workers) and run again. For a module of "
            "your own, it is enough to reload it and repeat any `from ... import`."
        )


@dataclass(frozen=True)
class ModuleSource:
    """A module's file, as it was when this process first saw the module."""

    spec: ModuleSpec
    text: bytes

    @property
    def digest(self) -> str:
        """Comments, docstrings and line endings do not change it."""
        return _parsed(self.text)[0]

    def imports(self) -> Iterator[str]:
        """Its package, and every name in an import statement, inside functions too."""
        yield self.spec.name.rpartition(".")[0]
        for name in _parsed(self.text)[1]:
            if self.spec.parent or not name.startswith("."):
                yield resolve_name(name, self.spec.parent)

    def require_unchanged(self) -> None:
        path = Path(str(self.spec.origin))
        if not path.exists() or _parsed(path.read_bytes())[0] != self.digest:
            raise EditedWhileRunning(path)

    def require_has(self, function: FunctionType) -> None:
        """Catches an edit that came after the import, but before the module was first seen."""
        code = function.__code__
        # Other loaders, such as pytest's, rewrite the code, which then never matches its file.
        if type(self.spec.loader) is SourceFileLoader and code.co_filename == self.spec.origin:
            namesakes = _functions(self.text).get(code.co_qualname, [code])
            if code not in namesakes and instructions(code) not in map(instructions, namesakes):
                raise EditedWhileRunning(self.spec.origin)


_first_seen: dict[str, ModuleSource] = {}


def source_of(spec: ModuleSpec | None) -> ModuleSource | None:
    """None for code that has no file to stand for it, such as a notebook's."""
    if spec is None or not Path(str(spec.origin)).is_file():
        return None
    # Importing a module afresh, or reloading it, gives it a new spec.
    if spec.name not in _first_seen or _first_seen[spec.name].spec is not spec:
        _first_seen[spec.name] = ModuleSource(spec, Path(str(spec.origin)).read_bytes())
    return _first_seen[spec.name]


def spec_of(name: str) -> ModuleSpec | None:
    """None if the name is that of no module, or its package fails to import."""
    with suppress(Exception):
        return find_spec(name)
    return None


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> str:
    """A hash of compiled code, without its line numbers. It serves where there is no source."""

    def shown(constant: object) -> object:
        if isinstance(constant, CodeType):
            return instructions(constant)
        return sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)

    names = code.co_names, code.co_varnames, code.co_freevars
    steps = code.co_code.hex(), code.co_exceptiontable.hex()
    return digest(steps, names, list(map(shown, code.co_consts)))


@cache
def _parsed(text: bytes) -> tuple[str, list[str]]:
    """The hash of a file without its docstrings, and the names that it imports."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):  # a compiled extension, or an edit that is half made
        return digest(text.hex()), []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            home = "." * node.level + (f"{node.module}." if node.module else "")
            names += [home + alias.name for alias in node.names]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                s for s in body if not (type(s) is ast.Expr and type(s.value) is ast.Constant)
            ]
    return digest(ast.dump(tree)), names


@cache
def _functions(text: bytes) -> dict[str, list[CodeType]]:
    found: dict[str, list[CodeType]] = {}
    with suppress(SyntaxError):
        for code in nested(compile(text, "", "exec", dont_inherit=True)):
            found.setdefault(code.co_qualname, []).append(code)
    return found
