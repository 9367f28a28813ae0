"""A model that a command trained for the user to keep. It remembers the images that it saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from fbpbench.api import MODEL_FILE, UserError
from fbpbench.data import duplicates
from fbpbench.storage import tensors

FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    state: tensors.State
    note: Mapping[str, Any]
    """`job`, `settings` and `key`, and the training's report."""
    seen: Sequence[bytes]


def save(
    folder: Path, state: Mapping[str, Tensor], note: Mapping[str, Any], seen: Sequence[bytes]
) -> None:
    content = tensors.prefixed("model", state) | {"seen": duplicates.as_rows(seen)}
    tensors.save(folder / MODEL_FILE, content, {"format": FORMAT, **note})


def load(path: Path) -> Checkpoint:
    file = path / MODEL_FILE if path.is_dir() else path
    loaded = tensors.load(file)
    if loaded and loaded[1].get("format", FORMAT) > FORMAT:
        raise UserError(f"{file} was written by a newer fbpbench: upgrade to read it.")
    if loaded is None or "seen" not in loaded[0]:
        fault = "is damaged, or is not a finished" if file.exists() else "does not exist. Give a"
        raise UserError(f"{file} {fault} model from fbpbench.")
    content, note = loaded
    return Checkpoint(tensors.under("model", content), note, duplicates.from_rows(content["seen"]))
