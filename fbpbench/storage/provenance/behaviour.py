"""The second check: a small piece of a plugin's work is replayed, and watched.

The replay's output shows a changed variable, file or environment without anyone having to know of
it. But a few rows cannot show what matters only on many, such as a batch size. So the files that
the plugin really opened, the code that really ran and the numbers that this code read count too.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor

from fbpbench.storage.files import content_digest, digest
from fbpbench.storage.provenance.code import Code
from fbpbench.storage.provenance.libraries import is_built_in, library_of
from fbpbench.storage.provenance.sources import instructions
from fbpbench.storage.provenance.stamp import alike

_DEPTH = 3  # as in `settings.train.batch_size`
_watching = threading.local()


@dataclass(frozen=True)
class Behaviour:
    read: str
    """A hash of the code, the numbers and the files that the replay used."""
    sketch: list[float]
    repeats: bool
    """False if two replays in a row gave different outputs."""

    @property
    def key(self) -> str:
        """For the name of cached work. Three digits leave room for a GPU's rounding."""
        return digest(self.read, [f"{value:.3g}" for value in self.sketch])


def sketch(values: Tensor) -> list[float]:
    """Eight random projections. They keep distances well enough to tell a change from rounding."""
    directions = torch.rand(8, values.numel(), generator=torch.Generator().manual_seed(0)) - 0.5
    return [float(f"{x:.7g}") for x in directions.double() @ values.double().flatten()]


def observe(replay: Callable[[], Tensor]) -> Behaviour:
    """The work is replayed twice. What differs between the two is the plugin's own state, such as
    a counter or a log, and no setting."""
    outputs, readings = [], []
    for watch in (_Watch(), _Watch()):
        outputs.append(sketch(watch.run(replay).detach().cpu().nan_to_num()))
        readings.append({*watch.code(), *watch.numbers(), *watch.files()})
    return Behaviour(digest(sorted(readings[0] & readings[1])), outputs[1], alike(*outputs))


@dataclass
class _Watch:
    frames: dict[CodeType, FrameType] = field(default_factory=dict)
    """The first call of each function that ran."""
    opened: list[tuple[Path, list[str]]] = field(default_factory=list)
    """Each file that was opened, with the modules of the calls that led there, innermost first."""
    written: set[Path] = field(default_factory=set)

    def run(self, replay: Callable[[], Tensor]) -> Tensor:
        def trace(frame: FrameType, event: str, argument: object) -> None:
            self.frames.setdefault(frame.f_code, frame)

        _install_hook()
        tracer, outer = sys.gettrace(), getattr(_watching, "watch", None)
        _watching.watch = self
        sys.settrace(trace)
        try:
            return replay()
        finally:
            sys.settrace(tracer)
            _watching.watch = outer

    def code(self) -> Iterator[str]:
        """This finds a module that was imported by a computed name, too."""
        for frame in self._own_frames():
            if _module(frame) != "__main__" and frame.f_globals.get("__spec__"):
                yield Code([sys.modules.get(_module(frame))]).digest
            else:
                yield instructions(frame.f_code)

    def numbers(self) -> Iterator[str]:
        frames = self._own_frames()
        words = (word for f in frames for word in (*f.f_code.co_names, *f.f_code.co_consts))
        names = {word for word in words if isinstance(word, str)}
        for frame in frames:
            closure = {name: frame.f_locals.get(name) for name in frame.f_code.co_freevars}
            classes = type(frame.f_locals.get("self")).__mro__
            for variables in (frame.f_globals, closure, *map(vars, classes)):
                yield from _numbers(variables, names | set(closure), _DEPTH)

    def files(self) -> Iterator[str]:
        for path, callers in self.opened:
            caller = next((module for module in callers if not library_of(module)), "fbpbench")
            installed = any(map(path.is_relative_to, (sys.prefix, sys.base_prefix)))
            is_input = path not in self.written and path.is_file() and path.stat().st_size
            if is_input and not (installed or is_built_in(caller)):
                yield content_digest(path)

    def _own_frames(self) -> list[FrameType]:
        modules = set(map(_module, self.frames.values()))
        own = {name for name in modules if not (is_built_in(name) or library_of(name))}
        return [frame for frame in self.frames.values() if _module(frame) in own]


@cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so there is one, which is idle outside a replay."""

    def hook(event: str, arguments: Sequence[Any]) -> None:
        watch = getattr(_watching, "watch", None) if event == "open" else None
        if watch and not isinstance(arguments[0], int):
            path, calls = Path(os.fsdecode(arguments[0])).absolute(), walk_stack(sys._getframe(1))
            watch.opened.append((path, [_module(frame) for frame, _ in calls]))
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                watch.written.add(path)

    sys.addaudithook(hook)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "__main__"))


def _numbers(variables: Mapping[Any, Any], names: set[str], depth: int) -> Iterator[str]:
    """The named variables that are numbers or lists of them, also inside other named ones."""
    for name in filter(variables.__contains__, names):
        value = variables[name]
        items = value if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, int | float) for item in items):
            yield f"{name} {value}"
        elif depth and not (isinstance(value, ModuleType) and library_of(value.__name__)):
            inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            yield from (f"{name}.{found}" for found in _numbers(inner, names, depth - 1))
