"""A split's fitted model on disk, with all that is needed to use it after the cache is gone."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from fbpbench.api import Fit, Scale, UserError
from fbpbench.data import duplicates
from fbpbench.storage import tensors

FORMAT = 1


@dataclass(frozen=True)
class FrozenBackbone:
    file: str | None
    """Its weights in the run's `models` folder, or None if its options download them."""
    sketch: Sequence[float]


@dataclass(frozen=True)
class Model:
    fit: Fit
    """Under `--tune full` it holds the backbone too."""
    scale: Scale
    frozen: Sequence[FrozenBackbone]
    paths: Mapping[str, str]
    """The options that are files, by `kind.option`. result.json holds no absolute path."""


def model_file(run: Path, fold: int, seed: int) -> Path:
    return run / "models" / f"seed{seed}-fold{fold}.safetensors"


def save(run: Path, fold: int, seed: int, model: Model) -> None:
    note = {
        "format": FORMAT,
        "chosen": dict(model.fit.chosen),
        "scale": asdict(model.scale),
        "frozen": [asdict(backbone) for backbone in model.frozen],
        "paths": dict(model.paths),
    }
    tensors.save(model_file(run, fold, seed), model.fit.arrays, note)


def load(run: Path, fold: int, seed: int) -> Model:
    arrays, note = _read(model_file(run, fold, seed))
    scale = TypeAdapter(Scale).validate_python(note["scale"])
    frozen = [FrozenBackbone(**backbone) for backbone in note["frozen"]]
    return Model(Fit(arrays, note["chosen"]), scale, frozen, note["paths"])


def save_backbone(run: Path, weights: str, state: Mapping[str, Tensor]) -> str:
    path = run / "models" / f"backbone-{weights[:16]}.safetensors"
    if not path.exists():
        tensors.save(path, state, {"format": FORMAT})
    return path.name


def load_backbone(run: Path, file: str) -> tensors.State:
    return _read(run / "models" / Path(file).name)[0]


def save_seen(run: Path, signatures: Sequence[bytes]) -> None:
    """The signatures of the images that any split trained on."""
    state = {"signatures": duplicates.as_rows(signatures)}
    tensors.save(run / "models" / "seen.safetensors", state, {"format": FORMAT})


def load_seen(run: Path) -> list[bytes]:
    return duplicates.from_rows(_read(run / "models" / "seen.safetensors")[0]["signatures"])


def _read(path: Path) -> tuple[tensors.State, dict[str, Any]]:
    loaded = tensors.load(path)
    if loaded is None:
        raise UserError(
            f"{path} is {'damaged' if path.exists() else 'missing'}. Fitted models are not kept in "
            "git; to make them, run the method again with another --out."
        )
    if loaded[1].get("format", FORMAT) > FORMAT:
        raise UserError(f"{path} was written by a newer fbpbench: upgrade to read it.")
    return loaded
