"""Backbones from timm: the pooled features that come before the classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import timm
from torch import Tensor

from fbpbench.api import Encoder, Preprocess, UserError, option
from fbpbench_vision.published import Published, require, require_agreement

_HELP = "timm's name for the model, with its weights' tag after a dot."
_CORPORA = {  # by the tag of the weights
    "a1_in1k": "ImageNet-1k",
    "a1h_in1k": "ImageNet-1k",
    "cvnets_in1k": "ImageNet-1k",
    "tv_in1k": "ImageNet-1k",
    "augreg2_in21k_ft_in1k": "ImageNet-21k, ImageNet-1k",
    "lvd142m": "LVD-142M",
}


@dataclass(frozen=True)
class Timm(Published):
    model: str = option("", _HELP)
    quick_gelu: bool = option(
        False, "Use QuickGELU. On by itself for weights that were trained with it.", added=True
    )

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        model = given.get("model", cls.model)
        published = timm.list_pretrained(f"{model.partition('.')[0]}.*")
        if given.get("weights") and "." not in model:
            tags = {name.partition(".")[2]: _treatment(name) for name in published}
            require_agreement(model, tags, f"backbone.model={model}.TAG")
        known = model in published or (published and "." not in model)
        if known and given.get("pretrained", True) and _lacks_quick_gelu(model):
            return {"quick_gelu": True}
        return {}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise UserError("Name the timm model, as in --set backbone.model=convnext_tiny.")
        require("timm model", self.model, timm.list_models() + timm.list_models(include_tags=True))

    def build(self) -> Encoder:
        found = timm.get_pretrained_cfg(self.model)
        config: dict[str, Any] = found.to_dict() if found else {}
        arguments: dict[str, Any] = (
            {"img_size": self.size} if config.get("fixed_input_size") else {}
        )
        if self.quick_gelu:
            arguments["act_layer"] = "quick_gelu"
        usual_size = config.get("input_size", (3, 224, 224))[-1]
        with self.loading(usual_size):
            if self.weights:
                state = timm.models.load_state_dict(str(self.weights))
                arguments["pretrained_cfg_overlay"] = {"state_dict": dict(state)}
            module = timm.create_model(self.model, self.pretrained, num_classes=0, **arguments)
            # Without a classifier timm loads leniently, and would keep random weights in silence.
            names = (name for name, _ in module.named_parameters())
            if self.weights and (lacking := [name for name in names if name not in state]):
                raise ValueError(f"it lacks {len(lacking)} of the weights, such as {lacking[0]}.")
        self.require_fit(module, usual_size)
        data = timm.data.resolve_model_data_config(module)
        preprocess = Preprocess(self.size, data["mean"], data["std"], data["interpolation"])
        tag = config.get("tag") or "default"
        trained_on = self.trained_on(_CORPORA.get(tag, f"timm's {tag} weights"))
        plain = isinstance(module, timm.models.VisionTransformer)
        if plain and self.blocks and "cls" in self.pooling and module.cls_token is None:
            raise UserError(f"{self.model} has no class token: set backbone.pooling=mean.")
        module = self.read_out(module, len(module.blocks) if plain else 0, _tokens)
        return Encoder(module, preprocess, trained_on, self.downloads)


def _lacks_quick_gelu(model: str) -> bool:
    """timm builds some CLIP models with GELU, and only notes that their weights need QuickGELU."""
    notes = timm.get_pretrained_cfg(model).notes or ()
    return "quickgelu" not in model and "natively QuickGELU" in str(notes)


def _treatment(model: str) -> tuple[object, ...]:
    published = timm.get_pretrained_cfg(model)
    return _lacks_quick_gelu(model), tuple(published.mean), tuple(published.std)


def _tokens(model: Any, images: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
    found = model.forward_intermediates(
        images, count, return_prefix_tokens=True, output_fmt="NLC", intermediates_only=True
    )
    return found if model.num_prefix_tokens else [(patches, patches[:, :0]) for patches in found]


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
    model: str = option("vit_small_patch14_dinov2.lvd142m", _HELP)
