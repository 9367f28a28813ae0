"""Reads compiled code: what it does, and which names it uses.

Compiled code is what really runs, and it exists for a notebook's classes, which have no file.
"""

import dis
import inspect
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from types import CodeType
from typing import Any

from fbpbench.storage.files import digest

_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")


@dataclass(frozen=True)
class Use:
    """`helper.losses.huber` is the name `helper` with the attributes `losses` and `huber`."""

    name: str
    attributes: tuple[str, ...]


@dataclass(frozen=True)
class Import:
    """An import inside a function. `module` has a leading dot for each level that it goes up."""

    module: str
    names: tuple[str, ...]


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@cache
def behaviour(code: CodeType) -> str:
    """A hash of what the code does. Comments, docstrings and line numbers do not change it."""
    steps = _steps(code)
    offsets = [step.offset for step in steps]

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            return bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst and step.arg is not None:
            return _constant(code.co_consts[step.arg])
        return repr(step.argval)

    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    signature = code.co_argcount, code.co_kwonlyargcount, inspect.getargs(code)
    return digest(signature, [(step.opname, argument(step)) for step in steps], handlers)


@cache
def uses(code: CodeType) -> list[Use | Import]:
    """What the code takes from outside itself, in the order of first use."""
    found: list[Use | Import] = []
    for part in nested(code):
        steps = _steps(part)
        for index, step in enumerate(steps):
            own_variable = "DEREF" in step.opname and step.argval not in code.co_freevars
            if step.opname in _LOADS and not own_variable:
                chain = takewhile(lambda later: later.opname in _ATTRIBUTES, steps[index + 1 :])
                found.append(Use(step.argval, tuple(later.argval for later in chain)))
            elif step.opname == "IMPORT_NAME":
                level, names = steps[index - 2].argval, steps[index - 1].argval
                found.append(Import("." * level + step.argval, tuple(names or ())))
    return list(dict.fromkeys(found))


@cache
def texts(code: CodeType) -> list[str]:
    """The strings that the code uses. A docstring is not used."""
    steps = (step for part in nested(code) for step in _steps(part))
    return [s.argval for s in steps if s.opcode in dis.hasconst and isinstance(s.argval, str)]


@cache
def _steps(code: CodeType) -> list[dis.Instruction]:
    steps: list[dis.Instruction] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval in ("__doc__", "__firstlineno__"):
            steps.pop()  # the instruction that loaded the docstring or the line number
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)
    return steps


def _constant(value: object) -> Any:
    if isinstance(value, CodeType):
        return behaviour(value)
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
