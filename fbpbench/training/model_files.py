"""The model files that users keep: a run's fitted models, and the checkpoints that commands train.

All are safetensors files with a JSON note, and every later release must be able to read them.
"""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from fbpbench.api import MODEL_FILE, Fit, Scale, UserError
from fbpbench.data.images import duplicates
from fbpbench.results.schema import MODELS
from fbpbench.storage import tensors
from fbpbench.storage.files import replacing
from fbpbench.storage.tensors import State

FORMAT = 1
FINAL = Path(MODELS, "final.safetensors")
"""In a run's folder, the model that `--final` fitted to all the data."""
_EXAMPLE = "fbpbench.example"
_RUN_AGAIN = "Fitted models are not kept in git. To make them, run the method again."


@dataclass(frozen=True)
class FrozenBackbone:
    file: str | None
    """The name of its weights in the run's `models` folder, or None if it downloads them."""
    sketch: Sequence[float]
    state: State | None = field(default=None, compare=False)
    """The content of that file."""


@dataclass(frozen=True)
class Example:
    """A few rows of features, and what the fitted head made of them. If the head gives something
    else later, its code has changed."""

    features: Tensor
    outputs: Tensor


@dataclass(frozen=True)
class Model:
    """All that is needed to predict for one split, even after the cache is gone."""

    fit: Fit
    """Under `--tune full`, it also holds those of the backbone's weights that were trained."""
    scale: Scale
    frozen: Sequence[FrozenBackbone]
    example: Example | None
    """The models of version 0.1.0 have none."""
    paths: Mapping[str, str] = field(default_factory=dict)
    """The options that are files, by `kind.option`. result.json holds no absolute path."""


@dataclass(frozen=True)
class Checkpoint:
    """A model from a command such as `dit pretrain`."""

    state: State
    note: Mapping[str, Any]
    """Its `job`, `settings` and `key`, and the report of its training."""
    seen: Sequence[bytes]
    """The signatures of the images that it was trained on."""


@dataclass(frozen=True)
class Seen:
    """All the images that a run's models learnt from."""

    signatures: set[bytes]
    lacks_faces: bool
    """True if the faces of the dataset's own images were not looked for, which spares a run the
    detector. `evaluate` then looks for them."""
    data_dir: str | None
    """Where the run was told that its dataset is."""


def model_file(run: Path, fold: int, seed: int) -> Path:
    return run / MODELS / f"seed{seed}-fold{fold}.safetensors"


def save_model(file: Path, model: Model, more: Mapping[str, Any]) -> None:
    """`more` goes into the note. The backbones' files are written first, beside the model."""
    for backbone in model.frozen:
        if backbone.file and tensors.load(file.with_name(backbone.file)) is None:
            _write(file.with_name(backbone.file), backbone.state or {}, {})
    note = {
        "chosen": dict(model.fit.chosen),
        "scale": asdict(model.scale),
        "frozen": [{"file": b.file, "sketch": b.sketch} for b in model.frozen],
        "paths": dict(model.paths),
    }
    example = tensors.prefixed(_EXAMPLE, vars(model.example) if model.example else {})
    _write(file, {**model.fit.arrays, **example}, {**note, **more})


def load_model(file: Path) -> Model:
    state, note = _read(file, _RUN_AGAIN)
    frozen = []
    for kept in note["frozen"]:
        name = kept["file"] and Path(kept["file"]).name
        weights = _read(file.with_name(name), _RUN_AGAIN)[0] if name else None
        frozen.append(FrozenBackbone(name, kept["sketch"], weights))
    example = tensors.under(_EXAMPLE, state)
    arrays = {name: tensor for name, tensor in state.items() if not name.startswith(_EXAMPLE)}
    return Model(
        Fit(arrays, note["chosen"]),
        TypeAdapter(Scale).validate_python(note["scale"]),
        frozen,
        Example(**example) if example else None,
        note["paths"],
    )


def copy_model(file: Path, run: Path) -> None:
    """Copy a whole model into another run, after the files of its backbones."""
    backbones = (backbone.file for backbone in load_model(file).frozen if backbone.file)
    for name in (*backbones, file.name):
        with replacing(run / MODELS / name) as temporary:
            shutil.copyfile(file.with_name(name), temporary)


def save_seen(run: Path, seen: Seen) -> None:
    note = {"lacks_faces": seen.lacks_faces, "data_dir": seen.data_dir}
    _write(run / MODELS / "seen.safetensors", _stored("signatures", seen.signatures), note)


def load_seen(run: Path) -> Seen:
    state, note = _read(run / MODELS / "seen.safetensors", _RUN_AGAIN)
    signatures = set(_signatures("signatures", state))
    return Seen(signatures, note.get("lacks_faces", True), note.get("data_dir"))


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    state = tensors.prefixed("model", checkpoint.state) | _stored("seen", checkpoint.seen)
    _write(folder / MODEL_FILE, state, checkpoint.note)


def load_checkpoint(path: Path) -> Checkpoint:
    file, remedy = (
        path / MODEL_FILE if path.is_dir() else path,
        "Give a model that fbpbench trained.",
    )
    state, note = _read(file, remedy)
    if "seen" not in state:
        raise UserError(f"{file} is not a finished model. {remedy}")
    return Checkpoint(tensors.under("model", state), note, _signatures("seen", state))


def _stored(name: str, signatures: Iterable[bytes]) -> State:
    """`name` has the part of each signature that earlier versions kept, and `faces` the rest."""
    rows = duplicates.as_rows(sorted(set(signatures)), duplicates.WITH_FACE)
    whole, faces = rows.tensor_split([duplicates.WHOLE], 1)
    return {name: whole, "faces": faces} if faces.any() else {name: whole}


def _signatures(name: str, state: State) -> list[bytes]:
    return duplicates.from_rows(torch.cat([state[k] for k in (name, "faces") if k in state], 1))


def _write(file: Path, state: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    tensors.save(file, state, {"format": FORMAT, **note})


def _read(file: Path, remedy: str) -> tuple[State, dict[str, Any]]:
    loaded = tensors.load(file)
    if loaded is None:
        raise UserError(f"{file} is {'damaged' if file.exists() else 'missing'}. {remedy}")
    if loaded[1].get("format", FORMAT) > FORMAT:
        raise UserError(f"{file} was written by a newer fbpbench: upgrade to read it.")
    return loaded
