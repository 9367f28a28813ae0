"""What every kind of plugin shares: its entry, its options and its errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import pluggy

Task = Literal["regression", "classification"]
Tune = Literal["frozen", "full"]
Faces = Literal["whole", "aligned", "both"]
Preset = Literal["demo", "small", "paper"]
Presets = Mapping[Preset, Mapping[str, Any]]
Extra = Literal["classes", "histograms", "landmarks"]

API_VERSION = 1
"""Raised when a plugin written for the previous number would no longer work."""

hookimpl = pluggy.HookimplMarker("fbpbench")


class UserError(Exception):
    """A mistake that the user can mend. The command line shows it without a traceback."""


@dataclass(frozen=True)
class Entry:
    """What a hook returns. `target` is `module:object`, imported only when the plugin is used."""

    name: str
    summary: str
    target: str
    api: int = 1
    """The `API_VERSION` that the plugin is written for."""


def option[T](
    default: T,
    help: str,
    *,
    least: float | None = None,
    most: float | None = None,
    added: bool = False,
) -> T:
    """Declare an option. `least` and `most` are inclusive bounds for a number.

    Give `added=True` to an option that earlier versions of the plugin lacked, and whose default
    keeps their behaviour. Results then record it only when it has another value, so the ids of
    earlier runs stay the same.
    """
    metadata = {"help": help, "least": least, "most": most, "added": added}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Plugin:
    presets: ClassVar[Presets] = {}
    """Option values that replace the defaults under each preset."""
    former_presets: ClassVar[Sequence[Presets]] = ()
    """What `presets` was in earlier versions, so that their results still pass `verify`."""
    spelling: ClassVar[str] = ""
    """How a paper writes the plugin's name, such as `MLP`. A subclass does not inherit it."""

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Option values that follow from those the user gave. They replace the preset's."""
        return {}

    def display_name(self) -> str:
        """What tables call the plugin with these options. If it is empty, they use its name."""
        return str(vars(type(self)).get("spelling", ""))

    def wants(self) -> frozenset[Extra]:
        """The labels, beyond the task's own, that the dataset should read if it has them."""
        return frozenset()
