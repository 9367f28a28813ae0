"""The `train` options: how the harness trains a head, alone or with its backbone."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from fbpbench.api import Preset, Tune, UserError, option


@dataclass(frozen=True)
class TrainOptions:
    """The one `train` option that applies to every run."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = option(
        "auto", "The precision of backbones and generators. auto is the native 16-bit one, or fp32."
    )


@dataclass(frozen=True)
class LoopOptions(TrainOptions):
    """The options of the training loop, which apply to a trainable head."""

    optimiser: Literal["adamw", "amsgrad", "sgd"] = option(
        "adamw", "amsgrad is AdamW with AMSGrad. SGD has momentum 0.9."
    )
    lr: float = option(1e-3, "The head's learning rate.", least=0)
    weight_decay: float = option(0.01, "The strength of the weight decay.", least=0)
    decayed: Literal["matrices", "all"] = option(
        "matrices", "What weight decay applies to. all adds the biases and norms.", added=True
    )
    schedule: Literal["constant", "cosine", "linear", "step"] = option(
        "constant", "How the learning rates change."
    )
    epochs: int = option(100, "At most this many passes over the training part.", least=1)
    batch_size: int = option(128, "Samples in a step.", least=2)
    patience: int | None = option(
        10, "Stop after this many epochs with no gain in validation; none keeps the last.", least=1
    )
    average: bool = option(True, "Validate and keep a moving average of the weights.")
    scale_inputs: bool = option(True, "Standardise the features before the head.")
    warmup: float = option(
        0.0,
        "The share of the training over which the rates rise from zero.",
        least=0,
        most=0.9,
        added=True,
    )
    milestones: tuple[float, ...] = option(
        (),
        "For the schedule step: the shares of the training at which the rates change.",
        least=0,
        most=1,
        added=True,
    )
    factors: tuple[float, ...] = option(
        (),
        "What the first rates are multiplied by from each milestone on; else 0.1, 0.01 and so on.",
        least=0,
        added=True,
    )
    max_norm: float | None = option(
        None, "Clip the gradient to this length.", least=1e-12, added=True
    )
    stop_on: Literal["loss", "metric"] = option(
        "loss", "What chooses the epoch: the head's own loss, or PCC or accuracy.", added=True
    )
    rates: tuple[str, ...] = option(
        (), "Parts with their own learning rates, as in head.0:0.01,backbone.norm:0.", added=True
    )

    def __post_init__(self) -> None:
        if self.schedule == "step" and not self.milestones:
            raise UserError("train.schedule=step needs train.milestones, such as 0.5,0.75.")
        if list(self.milestones) != sorted(set(self.milestones)):
            raise UserError("train.milestones must rise from each to the next.")
        if self.factors and len(self.factors) != len(self.milestones):
            raise UserError("train.factors needs one value for each of train.milestones.")
        self.rates_by_part()

    def rates_by_part(self) -> dict[str, float]:
        found = {}
        for entry in self.rates:
            name, _, rate = entry.rpartition(":")
            with suppress(ValueError):
                if name and 0 <= float(rate) < math.inf:
                    found[name] = float(rate)
                    continue
            raise UserError(f"train.rates takes PART:RATE, such as head.0:0.01, not {entry!r}.")
        return found


@dataclass(frozen=True)
class FinetuneOptions(LoopOptions):
    """The options under `--tune full`."""

    backbone_lr: float | None = option(None, "The backbone's rate; none means lr.", least=0)
    layer_decay: float = option(
        1.0,
        "Each block of the backbone learns at this share of the next block's rate.",
        least=0,
        most=1,
        added=True,
    )
    unfreeze: int | None = option(
        None, "Train only the backbone's last N blocks; none trains all.", least=0, added=True
    )
    unfreeze_at: float = option(
        0.0,
        "The share of the epochs for which only the head trains. The backbone then joins in.",
        least=0,
        most=1,
        added=True,
    )
    lora: int = option(
        0, "Train LoRA adapters of this rank in place of the weights.", least=0, added=True
    )
    crop: Literal["random", "centre", "none"] = option(
        "random", "How training crops an image. none resizes the whole of it.", added=True
    )
    flip: bool = option(True, "Mirror half of the training images.", added=True)
    cache_prefix: bool = option(
        True, "Compute the frozen blocks once, if no crop, flip or augmenter varies.", added=True
    )
    refit: bool = option(
        False,
        "Once validation has chosen the epoch, train afresh on the whole training part.",
        added=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.refit and not self.patience:
            raise UserError(
                "train.refit would have no effect: with train.patience=none, the whole training "
                "part is trained on already."
            )
        if self.lora and self.unfreeze == 0:
            raise UserError("train.lora needs a block to adapt, but train.unfreeze is 0.")
        if self.unfreeze_at and (self.unfreeze == 0 or self.frozen_epochs == self.epochs):
            raise UserError(
                "train.unfreeze_at needs a block to unfreeze and an epoch in which to train it. "
                "To keep the backbone frozen, give only train.unfreeze=0."
            )

    @property
    def frozen_epochs(self) -> int:
        return math.ceil(round(self.unfreeze_at * self.epochs, 6))


_FULL = {"schedule": "cosine", "batch_size": 32, "average": False}
_FULL_PRESETS: Mapping[Preset, Mapping[str, Any]] = {
    "demo": _FULL | {"epochs": 4, "backbone_lr": 2e-4},
    "small": _FULL | {"epochs": 8, "backbone_lr": 2e-4},
    "paper": _FULL | {"epochs": 50, "lr": 1e-4},
}


def train_defaults(preset: Preset, tune: Tune) -> Mapping[str, Any]:
    # A frozen head takes seconds, so no preset shortens it.
    return _FULL_PRESETS[preset] if tune == "full" else {}
