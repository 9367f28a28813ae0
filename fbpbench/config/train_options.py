"""The `train` options: how the harness trains a head, alone or with its backbone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fbpbench.api import Preset, Tune, option


@dataclass(frozen=True)
class TrainOptions:
    """The one `train` option that applies to every run."""

    precision: Literal["auto", "fp32", "bf16"] = option(
        "auto", "The precision of backbones and generators. auto is bf16 where it is native."
    )


@dataclass(frozen=True)
class LoopOptions(TrainOptions):
    """The options of the training loop, which apply to a trainable head."""

    optimiser: Literal["adamw", "sgd"] = option("adamw", "SGD has momentum 0.9.")
    lr: float = option(1e-3, "The head's learning rate.", least=0)
    weight_decay: float = option(0.01, "It applies to matrices, not to biases or norms.", least=0)
    schedule: Literal["constant", "cosine"] = option("constant", "How the learning rates change.")
    epochs: int = option(100, "At most this many passes over the training part.", least=1)
    batch_size: int = option(128, "Samples in a step.", least=2)
    patience: int | None = option(
        10, "Stop after this many epochs with no gain in validation; none keeps the last.", least=1
    )
    average: bool = option(True, "Validate and keep a moving average of the weights.")
    scale_inputs: bool = option(True, "Standardise the features before the head.")


@dataclass(frozen=True)
class FinetuneOptions(LoopOptions):
    """The options under `--tune full`."""

    backbone_lr: float | None = option(None, "The backbone's rate; none means lr.", least=0)


_FULL = {"schedule": "cosine", "batch_size": 32, "average": False}
_FULL_PRESETS: Mapping[Preset, Mapping[str, Any]] = {
    "demo": _FULL | {"epochs": 4, "backbone_lr": 2e-4},
    "small": _FULL | {"epochs": 8, "backbone_lr": 2e-4},
    "paper": _FULL | {"epochs": 50, "lr": 1e-4},
}


def train_defaults(preset: Preset, tune: Tune) -> Mapping[str, Any]:
    # A frozen head takes seconds, so no preset shortens it.
    return _FULL_PRESETS[preset] if tune == "full" else {}
