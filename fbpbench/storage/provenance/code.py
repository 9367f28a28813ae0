"""The first check: hashes of source code.

The code of the head `ridge` is the whole module that defines it, each module that this imports,
and the versions of the libraries among those. A class that was typed in a notebook or a script
has no module of its own, so its methods, and the functions and classes that they name, stand in.
"""

import copyreg
import dis
import hashlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy

from fbpbench.storage.files import digest
from fbpbench.storage.provenance.libraries import Library, is_built_in, is_harness, library_of
from fbpbench.storage.provenance.sources import (
    ModuleSource,
    instructions,
    nested,
    source_of,
    spec_of,
)
from fbpbench.storage.provenance.stamp import NUMERICS
from fbpbench.storage.tensors import state_digest

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_WRAPPERS = (partial, MethodType, property, cached_property, classmethod, staticmethod)
_WRAPPED = ("func", "args", "keywords", "__func__", "__self__", "fget")


def code_digest(*roots: object) -> str:
    return Code(roots).digest


class Code:
    """The code of some classes and functions, and with `deep` of all that some objects hold.

    fbpbench's own modules count only where they define a root. So a key for the harness's cached
    work names one thing from each module that can change that work.
    """

    def __init__(self, roots: Iterable[object], deep: bool = False) -> None:
        self._sources: dict[str, ModuleSource | None] = {}
        self._libraries: dict[str, Library] = {}
        self._functions: list[tuple[ModuleSource, FunctionType]] = []
        self._typed: set[str] = set()
        self._constants: set[str] = set()
        self._add(roots, deep)

    @property
    def digest(self) -> str:
        versions = {version for each in self._libraries.values() for version in each.versions}
        return digest(self.without_libraries, sorted(versions), NUMERICS)

    @property
    def without_libraries(self) -> str:
        sources = {name: source.digest for name, source in self._sources.items() if source}
        return digest(sources, sorted(self._typed), sorted(self._constants))

    @property
    def is_built_in(self) -> bool:
        """Whether it all comes with fbpbench. Such code reads nothing but its options."""
        names = (name for name, source in self._sources.items() if source)
        return not self._typed and all(map(is_built_in, names))

    def require_current(self) -> None:
        """Refuse if any of the code has been edited or upgraded since Python loaded it."""
        for found in (*self._sources.values(), *self._libraries.values()):
            if found:
                found.require_unchanged()
        for source in filter(None, self._sources.values()):
            loaded = vars(sys.modules.get(source.spec.name, object)).values()
            self._functions += [(source, f) for f in loaded if isinstance(f, FunctionType)]
        for source, function in self._functions:
            source.require_has(function)

    def _add(self, roots: Iterable[object], deep: bool = False) -> None:
        for part in _parts(roots, deep):
            if isinstance(part, ModuleType):
                self._import(part.__name__)
            elif isinstance(part, type):
                self._enter(vars(sys.modules.get(part.__module__, object)))
            elif isinstance(part, FunctionType):
                self._function(part)

    def _function(self, function: FunctionType) -> None:
        if source := self._enter(function.__globals__):
            self._functions.append((source, function))
        elif not library_of(function.__globals__.get("__name__", "")):
            defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
            numbers = [value for value in defaults if isinstance(value, int | float)]
            self._typed.add(digest(instructions(function.__code__), numbers))
            steps = (s for code in nested(function.__code__) for s in dis.get_instructions(code))
            for step in steps:
                if step.opname == "IMPORT_NAME":
                    self._import(step.argval)

    def _enter(self, variables: Mapping[str, Any]) -> ModuleSource | None:
        """Take in the module that has these global variables."""
        name = variables.get("__name__", "__main__")
        if name == "__main__" or self._as_library(name):
            return None
        if name not in self._sources:
            self._take(name, source_of(variables.get("__spec__")))
        return self._sources[name]

    def _import(self, name: str) -> None:
        """`name` may end in something that a module defines, as in `losses.huber`."""
        if name and not (name in self._sources or is_harness(name) or self._as_library(name)):
            self._take(name, source_of(spec_of(name)))
            self._import(name.rpartition(".")[0])

    def _take(self, name: str, source: ModuleSource | None) -> None:
        self._sources[name] = source
        for imported in source.imports() if source else ():
            self._import(imported)
        if source and is_built_in(name) and not is_harness(name):
            # These are never replayed, so a value or function that a user put in must count here.
            for key, value in vars(import_module(name)).items():
                if isinstance(value, int | float | tuple):
                    self._constants.add(f"{name}.{key} {object_digest(value)}")
                elif isinstance(value, FunctionType | type) and not is_harness(value.__module__):
                    self._add([value])

    def _as_library(self, name: str) -> bool:
        package = name.partition(".")[0]
        if package not in self._libraries and (library := library_of(package)):
            self._libraries[package] = library
        return package in self._libraries


def object_digest(value: object) -> str:
    """A hash of an option that is a Python object: its state, and its classes' own methods."""
    hashed = hashlib.sha256()
    for part in _parts([value], deep=True):
        said: object = type(part).__name__
        if isinstance(part, Tensor) and not is_lazy(part):
            said = state_digest({"": part.to_dense()}), part.requires_grad
        elif isinstance(part, FunctionType) and not library_of(part.__module__ or ""):
            said = instructions(part.__code__)
        elif isinstance(part, FunctionType | type | ModuleType):
            said = part.__name__
        elif isinstance(part, _PLAIN):
            said = hashlib.sha256(part).digest() if isinstance(part, bytes) else part
        hashed.update(ascii(said).encode())
    return hashed.hexdigest()


def _parts(roots: Iterable[object], deep: bool) -> Iterator[object]:
    """The roots and what they hold, each once. Only with `deep` is an object's state taken."""
    pending, seen = deque(roots), dict[int, tuple[int, object]]()
    while pending:
        value = pending.popleft()
        if id(value) in seen:
            yield seen[id(value)][0]
            continue
        yield value
        if not isinstance(value, (*_PLAIN, tuple)):  # whether these are shared is an accident
            seen[id(value)] = len(seen), value
        if type(value) not in _PLAIN and not isinstance(value, Tensor | ModuleType):
            pending += _inside(value, deep)


def _inside(value: Any, deep: bool) -> Iterator[object]:
    if isinstance(value, FunctionType):
        for cell in value.__closure__ or ():  # a library's decorator holds what it wraps
            with suppress(ValueError):  # a variable that has no value yet
                yield cell.cell_contents
        yield from value.__defaults__ or ()
        if value.__globals__.get("__name__") == "__main__" or not value.__globals__.get("__spec__"):
            names = (name for code in nested(value.__code__) for name in code.co_names)
            named = map(value.__globals__.get, names)
            yield from (each for each in named if callable(each) or isinstance(each, ModuleType))
    elif isinstance(value, type):
        # A class that `exec` made in a bare namespace claims to be built in.
        if value.__module__ == "builtins" or not library_of(value.__module__):
            members = (v for k, v in sorted(vars(value).items()) if not k.startswith("__annotate"))
            yield from (v for v in members if isinstance(v, (FunctionType, *_WRAPPERS)))
            yield from value.__bases__
    elif isinstance(value, _WRAPPERS):
        yield from (getattr(value, name, None) for name in _WRAPPED)
    elif type(value) is tuple:
        yield from (len(value), *value)
    else:
        yield from (type(value), getattr(value, "__dict__", {}).get("__wrapped__"))
        if deep:
            yield from _state(value)


def _state(value: Any) -> list[object]:
    """The copy protocol takes any object apart. A lock or an open file has nothing to show."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    with suppress(Exception):
        parts = copyreg.dispatch_table.get(type(value), lambda _: value.__reduce_ex__(4))(value)
        if isinstance(parts, str):
            return [parts]
        return [*parts[:3], *(tuple(items or ()) for items in parts[3:5])]
    return []
