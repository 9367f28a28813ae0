"""What the recipes of the fine-tuned networks have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fbpbench.api import Faces, Preset, Published, Recipe

Settings = Mapping[str, Any]

RESNET18: Settings = {"backbone.model": "resnet18.tv_in1k"}
RESNEXT50: Settings = {"backbone.model": "resnext50_32x4d.tv_in1k"}

# Every network is read by one linear layer, trains on all the images, and keeps its last epoch.
_PLAIN: Settings = {"head.hidden": 0, "train.patience": None, "train.scale_inputs": False}
_LAPTOP: Settings = {
    "backbone.size": 80,
    "train.epochs": 4,
    "train.backbone_lr": 5e-4,
    "train.warmup": 0.1,
}


def sgd(lr: float, weight_decay: float, epochs: int, batch_size: int) -> dict[str, Any]:
    values = {"lr": lr, "weight_decay": weight_decay, "epochs": epochs, "batch_size": batch_size}
    return {f"train.{name}": value for name, value in (values | {"optimiser": "sgd"}).items()}


def drops(*milestones: float) -> dict[str, Any]:
    """The rate is divided by 10 at each of these shares of the training."""
    return {"train.schedule": "step", "train.milestones": milestones}


def fine_tuned(
    backbone: str,
    head: str,
    settings: Settings,
    departures: Sequence[str],
    augmenter: str = "none",
    faces: Faces = "whole",
) -> Recipe:
    return Recipe(
        backbone, head, augmenter, "full", faces, set={**_PLAIN, **settings}, departures=departures
    )


def on_a_laptop(
    backbone: str, head: str, settings: Settings, departures: Sequence[str] = ()
) -> Recipe:
    """One recipe for every method, so that their small runs differ only as the methods do."""
    size, epochs = _LAPTOP["backbone.size"], _LAPTOP["train.epochs"]
    smaller = (
        f"It is scaled for a laptop: aligned faces of {size} px, and {epochs} epochs of AdamW."
    )
    return fine_tuned(
        backbone, head, {**_LAPTOP, **settings}, [smaller, *departures], faces="aligned"
    )


def by_preset(paper: Recipe, small: Recipe, demo: Settings | None = None) -> dict[Preset, Recipe]:
    """`demo` has the options that the drawn faces need, which have no sex or ethnicity."""
    settings = {**small.set, "backbone.size": 64, "train.epochs": 2, **(demo or {})}
    brief = replace(small, set=settings, departures=["It only shows that the method runs."])
    return {"paper": paper, "small": small, "demo": brief}


def on_scut(pcc: float, mae: float, rmse: float, setting: str = "five folds") -> list[Published]:
    return [Published("scut-fbp5500", {"pcc": pcc, "mae": mae, "rmse": rmse}, setting)]
