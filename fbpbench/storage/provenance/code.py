"""Hashes all the loaded code that some classes or functions can reach.

For the head `ridge`, that is its class, the functions that its methods call, the constants that
those read, and the version of torch. It is not the other heads in the same package.
"""

import copyreg
import hashlib
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy

from fbpbench.api import Plugin
from fbpbench.storage.files import content_digest, digest
from fbpbench.storage.provenance import bytecode, data_files
from fbpbench.storage.provenance.libraries import Library, library_of
from fbpbench.storage.provenance.sources import Source, source_of
from fbpbench.storage.tensors import state_digest

# These parts of fbpbench cannot change a number, or their products are hashed by content.
_BYSTANDERS = tuple(
    f"fbpbench.{name}"
    for name in (
        *("errors", "progress", "storage.cache", "storage.provenance", "storage.shards"),
        *("config.options", "config.plugins", "config.registry", "config.resolve"),
        "config.methods",
        *("data.auxiliary", "data.corpus", "data.files", "data.load", "data.tables"),
        *("results.schema", "runner.prepare", "runner.writer"),
    )
)
_SCALARS = (type(None), bool, int, float, complex)
_WRITING = {"a", "ab", "w", "wb", "savetxt", "touch", "unlink", "write", "write_text"}
_READING = {
    "genfromtxt",
    "loadtxt",
    "open",
    "parse",
    "read",
    "read_bytes",
    "read_csv",
    "read_excel",
    "read_text",
}


def code_digest(*roots: object) -> str:
    """A hash of the code and the values that the roots reach, and of their libraries' versions."""
    return Reach(roots).digest


class Reach:
    """All that some roots reach.

    With `code_only`, the values that a function closes over or is given by `partial` are left
    out, and of such a value's class only the members that the code names are followed. A trainer
    that holds its plugin then depends on the methods that it calls, not on the whole plugin.
    """

    def __init__(self, roots: Iterable[object], code_only: bool = False) -> None:
        self._code_only = code_only
        self._hash = hashlib.sha256()
        self._numbers: dict[int, tuple[int, object]] = {}
        self._pending: deque[object] = deque()
        self._libraries: dict[str, Library | None] = {}
        self._sources: dict[str, Source | None] = {}
        self._functions: list[tuple[Source, FunctionType]] = []
        self._names = {"__call__"}
        self._members_if_named: list[tuple[str, object]] = []
        for root in roots:
            self._captured(root)
        while self._pending or self._add_named_members():
            if self._pending:
                self._describe(self._pending.popleft())

    @property
    def code(self) -> str:
        """The hash without the libraries' versions."""
        return self._hash.hexdigest()

    @property
    def digest(self) -> str:
        libraries = filter(None, self._libraries.values())
        return digest(self.code, sorted({v for library in libraries for v in library.versions}))

    def require_current(self) -> None:
        """Refuse if any of the code has been edited or upgraded since Python loaded it."""
        for found in (*self._sources.values(), *self._libraries.values()):
            if found:
                found.require_unchanged()
        for source, function in self._functions:
            source.require_has(function.__code__)

    def _write(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode(errors="backslashreplace"))

    def _add(self, *values: object) -> None:
        """Small values are written at once. Others get a number and wait, which ends cycles."""
        for value in values:
            if type(value) is bytes:  # such as the content of a large array
                self._write(hashlib.sha256(value).digest())
            elif type(value) is str or isinstance(value, PurePath):
                files = data_files.named_files([str(value)], [Path()]).values()
                self._write(value.name if isinstance(value, PurePath) else value, *files)
            elif type(value) in _SCALARS:
                self._write(value)
            elif type(value) is tuple:
                self._write(len(value))
                self._add(*value)
            else:
                if id(value) not in self._numbers:
                    self._numbers[id(value)] = len(self._numbers), value
                    self._pending.append(value)
                self._write("#", self._numbers[id(value)][0])

    def _captured(self, value: object) -> None:
        if not self._code_only or isinstance(value, type | FunctionType | ModuleType):
            self._add(value)
        elif isinstance(value, partial):
            for part in (value.func, *value.args, *value.keywords.values()):
                self._captured(part)
        elif isinstance(value, MethodType):
            self._add(value.__func__)
            self._captured(value.__self__)
        elif callable(value):
            self._add(type(value))
        else:
            for cls in type(value).__mro__:
                if not (library_of(cls.__module__) or cls.__module__.startswith(_BYSTANDERS)):
                    self._members_if_named += _members(cls)

    def _add_named_members(self) -> bool:
        waiting = self._members_if_named
        self._members_if_named = [member for member in waiting if member[0] not in self._names]
        # A plain value there is an option's default, and the options are in the job's settings.
        self._add(*(v for name, v in waiting if name in self._names and _is_code(v)))
        return len(waiting) > len(self._members_if_named)

    def _describe(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, ModuleType):
            self._module(value)
        elif isinstance(value, Tensor) and not is_lazy(value):
            self._write(state_digest({"": value.to_dense()}), value.requires_grad)
        elif isinstance(value, set | frozenset):
            self._add(*sorted(value, key=repr))
        elif isinstance(value, property):
            self._add(value.fget, value.fset)
        elif isinstance(value, cached_property):
            self._add(value.func)
        elif isinstance(value, classmethod | staticmethod):
            self._add(type(value), value.__func__)
        elif isinstance(value, MethodType):
            self._add(value.__func__, value.__self__)
        else:
            self._instance(value)

    def _instance(self, value: Any) -> None:
        self._add(type(value), getattr(value, "__dict__", {}).get("__wrapped__"))
        # The copy protocol takes any object apart. A lock or an open file has only its type.
        with suppress(Exception):
            reduce = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))
            if isinstance(parts := reduce(value), str):
                self._write(parts)
            else:
                self._add(*parts[:3], *(tuple(items or ()) for items in parts[3:5]))

    def _function(self, function: FunctionType) -> None:
        code, variables = function.__code__, function.__globals__
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                closure[name] = cell.cell_contents
        module = variables.get("__name__") or ""
        if not self._is_followed(module):
            if not module.startswith(_BYSTANDERS):  # a library's decorator holds what it wraps
                self._add(code.co_qualname, *closure.values())
            return
        source = self._enter(variables)
        if source:
            self._functions.append((source, function))
        self._write(bytecode.behaviour(code))
        self._names.update(name for part in bytecode.nested(code) for name in part.co_names)
        self._files_named(code, variables)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._add(default)
        for use in bytecode.uses(code):
            if isinstance(use, bytecode.Import):
                self._import(use, variables)
            elif use.name in closure:
                if not _only_appends(closure[use.name], use):
                    self._captured(self._resolved(closure[use.name], use.attributes))
            elif use.name in ("globals", "eval"):
                self._add(sys.modules.get(module))
            elif use.name in variables and not _only_appends(variables[use.name], use):
                self._variable(variables, use.name, use.attributes)
            if isinstance(use, bytecode.Use) and "import_module" in (use.name, *use.attributes):
                self._whole_package(module)

    def _variable(self, variables: Mapping[str, Any], name: str, attributes: Iterable[str]) -> None:
        source, value, rest = self._enter(variables), variables[name], iter(attributes)
        if name.startswith("__") or (source and name in source.caches):
            return
        followed = isinstance(value, ModuleType) and self._is_followed(value.__name__)
        if followed and (member := next(rest, "")) in vars(value):
            self._variable(vars(value), member, rest)
        elif _is_ours(variables) and isinstance(value, str):
            self._write(value)  # a name such as result.json, which is no file of this run
        else:
            self._add(value)

    def _resolved(self, value: object, attributes: Iterable[str]) -> object:
        for name in attributes:
            if not (isinstance(value, ModuleType) and self._is_followed(value.__name__)):
                break
            value = vars(value).get(name)
        return value

    def _class(self, cls: type) -> None:
        # A class that `exec` made in a bare namespace claims to be built in.
        has_methods = any(isinstance(member, FunctionType) for member in vars(cls).values())
        if not (
            self._is_followed(cls.__module__) or (cls.__module__ == "builtins" and has_methods)
        ):
            if not cls.__module__.startswith(_BYSTANDERS):
                self._write(cls.__module__, cls.__qualname__)
            return
        variables = getattr(sys.modules.get(cls.__module__), "__dict__", {})
        self._enter(variables)
        self._add(cls.__bases__, *_members(cls))

    def _module(self, module: ModuleType) -> None:
        """A module that is used as a whole, as in `getattr(losses, name)`."""
        self._write(module.__name__)
        if self._is_followed(module.__name__):
            for name in sorted(vars(module)):
                self._variable(vars(module), name, ())

    def _import(self, statement: bytecode.Import, variables: Mapping[str, Any]) -> None:
        name = resolve_name(statement.module, variables.get("__package__"))
        if self._is_followed(name):
            with suppress(ImportError):  # the code meets the same error, if it gets there
                __import__(name, fromlist=statement.names)
                module = import_module(name)
                for member in filter(vars(module).__contains__, statement.names):
                    self._variable(vars(module), member, ())
                if not statement.names:
                    self._add(module)

    def _whole_package(self, module: str) -> None:
        """Code that imports by a computed name may reach any file of its package."""
        for folder in _package_folders(module):
            self._write([content_digest(file) for file in sorted(folder.rglob("*.py"))])

    def _enter(self, variables: Mapping[str, Any]) -> Source | None:
        """Note a followed module: its file, what importing it does, and its package's data."""
        name = variables.get("__name__") or ""
        if name not in self._sources:
            package = name.partition(".")[0]
            first = all(other.partition(".")[0] != package for other in self._sources)
            source = self._sources[name] = source_of(variables)
            if package != "fbpbench":
                self._write(source and source.effects)
                for folder in _package_folders(name) if first else ():
                    self._write(data_files.package_files(folder))
        return self._sources[name]

    def _files_named(self, code: CodeType, variables: Mapping[str, Any]) -> None:
        """The files that a function names, in itself or through its module's variables."""
        if _is_ours(variables):
            return
        used = (
            variables.get(use.name) for use in bytecode.uses(code) if isinstance(use, bytecode.Use)
        )
        values = [str(value) for value in used if isinstance(value, str | Path)]
        folders = [Path(variables.get("__file__") or "").parent, Path(), *map(Path, values)]
        texts = bytecode.texts(code)
        names = {name for part in bytecode.nested(code) for name in part.co_names}
        notes = _WRITING.isdisjoint([*texts, *names]) and not _READING.isdisjoint(names)
        self._write(list(data_files.named_files([*texts, *values], folders, notes).values()))

    def _is_followed(self, module: str) -> bool:
        package = module.partition(".")[0]
        if package not in self._libraries:
            self._libraries[package] = library_of(package) if package else None
        return self._libraries[package] is None and not module.startswith(_BYSTANDERS)


def _members(cls: type) -> list[tuple[str, object]]:
    """Python's own entries, such as the docstring, are left out. So are a plugin's presets, since
    a run's id holds the options that they gave."""
    return [
        (name, value)
        for name, value in sorted(vars(cls).items())
        if (isinstance(value, FunctionType) or not name.startswith("__"))
        and not (name == "presets" and Plugin in cls.__mro__)
    ]


def _is_ours(variables: Mapping[str, Any]) -> bool:
    return str(variables.get("__name__")).partition(".")[0] == "fbpbench"


def _is_code(value: object) -> bool:
    return callable(value) or hasattr(value, "__get__")


def _only_appends(value: object, use: bytecode.Use) -> bool:
    """Adding to a list, such as a log of losses, does not read it."""
    return isinstance(value, list) and use.attributes[:1] in (("append",), ("extend",))


def _package_folders(module: str) -> list[Path]:
    return [Path(p) for p in getattr(sys.modules.get(module.partition(".")[0]), "__path__", ())]
