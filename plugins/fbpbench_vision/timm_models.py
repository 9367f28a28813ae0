"""Backbones from timm: the pooled features that come before the classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import timm

from fbpbench.api import Encoder, UserError, option
from fbpbench_vision.pretrained import (
    HUB,
    Pretrained,
    asking_hub,
    own_size,
    require,
    require_agreement,
)
from fbpbench_vision.readout import timm_tokens

_HELP = "timm's name for the model, with its weights' tag after a dot; or hf-hub:OWNER/NAME."
_CORPORA = {  # by the tag of the weights
    "a1_in1k": "ImageNet-1k",
    "a1h_in1k": "ImageNet-1k",
    "cvnets_in1k": "ImageNet-1k",
    "tv_in1k": "ImageNet-1k",
    "augreg2_in21k_ft_in1k": "ImageNet-21k, ImageNet-1k",
    "lvd142m": "LVD-142M",
}


@dataclass(frozen=True)
class Timm(Pretrained):
    model: str = option("", _HELP)
    quick_gelu: bool = option(
        False, "Use QuickGELU. On by itself for weights that were trained with it.", added=True
    )

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        model = given.get("model", cls.model)
        on_hub = model.startswith(HUB)
        published = timm.list_pretrained(f"{model.partition('.')[0]}.*")
        if given.get("weights") and "." not in model and not on_hub:
            tags = {name.partition(".")[2]: _treatment(name) for name in published}
            require_agreement(model, tags, f"backbone.model={model}.TAG")
        if not (on_hub or model in published or (published and "." not in model)):
            return {}
        config = _config(model)
        quick = given.get("pretrained", True) and _needs_quick_gelu(config)
        return own_size(given, _usual_size(config)) | {"quick_gelu": quick}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise UserError("Name the timm model, as in --set backbone.model=convnext_tiny.")
        if not self.model.startswith(HUB):
            names = timm.list_models() + timm.list_models(include_tags=True)
            require("timm model", self.model, names)

    def build(self) -> Encoder:
        config = _config(self.model)
        arguments: dict[str, Any] = (
            {"img_size": self.size} if config.get("fixed_input_size") else {}
        )
        if self.quick_gelu:
            arguments["act_layer"] = "quick_gelu"
        usual_size = _usual_size(config)
        with self.loading(usual_size):
            if self.weights:
                state = timm.models.load_state_dict(str(self.weights), weights_only=True)
                arguments["pretrained_cfg_overlay"] = {"state_dict": dict(state)}
            module = timm.create_model(self.model, self.pretrained, num_classes=0, **arguments)
            # Without a classifier timm loads leniently, and would keep random weights in silence.
            names = (name for name, _ in module.named_parameters())
            if self.weights and (lacking := [name for name in names if name not in state]):
                raise ValueError(f"it lacks {len(lacking)} of the weights, such as {lacking[0]}.")
        self.require_fit(module, usual_size)
        data = timm.data.resolve_model_data_config(module)
        tag = config.get("tag") or "default"
        corpus = _CORPORA.get(tag, f"timm's {tag} weights")
        return self.encoder(self.read_timm(module, module, timm_tokens), data, corpus)


def _config(model: str) -> dict[str, Any]:
    """What timm records about the model's published weights."""
    if model.startswith(HUB):
        with asking_hub(model):
            config, architecture, _ = timm.models.load_model_config_from_hf(model.removeprefix(HUB))
        # The hub's copy lacks timm's notes on the same weights.
        name = f"{architecture}.{config.get('tag')}"
        known = _config(name) if name in timm.list_pretrained(f"{architecture}.*") else {}
        return {**known, **config, "architecture": architecture}
    found = timm.get_pretrained_cfg(model)
    return {**(found.to_dict() if found else {}), "architecture": model}


def _usual_size(config: Mapping[str, Any]) -> int:
    return int(config.get("input_size", [224])[-1])


def _needs_quick_gelu(config: Mapping[str, Any]) -> bool:
    """timm builds some CLIP models with GELU, and only notes that their weights need QuickGELU."""
    name, notes = config["architecture"], config.get("notes")
    return "quickgelu" not in name and "natively QuickGELU" in str(notes)


def _treatment(model: str) -> tuple[object, ...]:
    config = _config(model)
    return _needs_quick_gelu(config), tuple(config["mean"]), tuple(config["std"])


@dataclass(frozen=True)
class Vit(Timm):
    model: str = option("vit_base_patch16_224.augreg2_in21k_ft_in1k", _HELP)


@dataclass(frozen=True)
class ResNeXt(Timm):
    model: str = option("resnext50_32x4d.a1h_in1k", _HELP)


@dataclass(frozen=True)
class MobileVit(Timm):
    model: str = option("mobilevit_s.cvnets_in1k", _HELP)


@dataclass(frozen=True)
class ResNet18(Timm):
    model: str = option("resnet18.a1_in1k", _HELP)


@dataclass(frozen=True)
class DinoV2(Timm):
    spelling = "DINOv2"

    model: str = option("vit_small_patch14_dinov2.lvd142m", _HELP)
