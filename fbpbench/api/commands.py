"""What the harness lends to a plugin's commands, and the models that those commands save."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from fbpbench.api.datasets import Part
from fbpbench.api.plugin import Faces, Plugin, Preset, UserError
from fbpbench.api.training import Context, ImageFile, Job, Trainer

if TYPE_CHECKING:
    pass

if TYPE_CHECKING:
    from torch import Tensor


MODEL_FILE = "model.safetensors"


class Workshop(Context, Protocol):
    """What the harness lends a plugin's commands. click's `ctx.obj` is an `OpenWorkshop`."""

    def options[P: Plugin](
        self, cls: type[P], kind: str, preset: Preset, settings: Iterable[str]
    ) -> P:
        """A plugin with a preset's options and `KIND.OPTION=VALUE` texts."""

    def training_part(self, fold: int, **run: Any) -> Part:
        """What an augmenter would see of that fold, given options of `fbpbench.run`. The option
        `faces` also frames the corpora and auxiliary data that are asked for afterwards."""

    def framed(self, images: Sequence[ImageFile], faces: Faces) -> Sequence[ImageFile]:
        """With `aligned`, each image's aligned face. An image without a face stays whole."""

    def train_into(
        self, job: Job, folder: Path, watch: Callable[[Trainer, int], None] = ...
    ) -> bool:
        """Train or resume in a user's folder, calling `watch` after each step. With several
        processes, only the first writes and watches, and only that one gets True."""

    def snapshot(self, job: Job, trainer: Trainer, folder: Path, report: Mapping[str, Any]) -> None:
        """Save the product so far, as `train_into` saves the last."""

    def save_sheet(self, images: Tensor, path: Path, columns: int) -> None:
        """Save uint8 images (N, 3, H, W) side by side as a PNG. The only file that it will
        replace is an earlier sheet."""


class OpenWorkshop(Protocol):
    def __call__(
        self, device: str, precision: str, exclude: Sequence[Path] = (), faces: Faces = "whole"
    ) -> Workshop:
        """`corpus` will leave out the images of the folders or zips in `exclude`. It frames the
        others as `faces` says, and a saved model records that."""


def saved_settings(path: Path, job: str) -> dict[str, Any]:
    """The settings of a model that `train_into` saved. `job` is the name that its job must have."""
    note = _saved_note(path)
    if note.get("job") != job or "settings" not in note:
        raise UserError(f"{_model_file(path)} is missing, damaged, or not a finished {job}.")
    return dict(note["settings"])


def saved_faces(path: Path) -> Faces:
    """How the images were framed for a model that `train_into` saved."""
    faces: Faces = _saved_note(path).get("faces", "whole")
    return faces


def _model_file(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def _saved_note(path: Path) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(_model_file(path), "np") as opened:
            return dict(json.loads((opened.metadata() or {})["note"]))
    except (OSError, SafetensorError, KeyError, ValueError):
        return {}


def require_fit(saved: Mapping[str, Any], kind: str, given: Mapping[str, Any]) -> None:
    """Refuse an option that contradicts a model's `saved_settings`."""
    for name, value in given.items():
        if saved.get(name, value) != value:
            raise UserError(
                f"{kind}.{name}={value} does not fit the checkpoint, which was trained "
                f"with {saved[name]}. Leave the option out, or give it that value."
            )
