"""Backbones from open_clip: the image tower's embedding."""

import logging
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import open_clip
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fbpbench.api import Encoder, Preprocess, UserError, option
from fbpbench_vision.published import Published, require, require_agreement

_TAG = "open_clip's name for the weights, which also sets the activation and normalisation."


@dataclass(frozen=True)
class OpenClip(Published):
    tag: str = option("", _TAG)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A local file is treated as the model's published weights are, if they all agree."""
        if not given.get("weights") or given.get("tag"):
            return {}
        model = given.get("model", cls.model)
        tags = open_clip.list_pretrained_tags_by_model(model)
        require_agreement(model, {tag: _treatment(model, tag) for tag in tags}, "backbone.tag=TAG")
        return {} if cls.tag in tags else {"tag": next(iter(tags), "")}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise UserError(
                "Name the open_clip model, as in "
                "--set backbone.model=ViT-B-16-quickgelu --set backbone.tag=openai."
            )
        require("open_clip model", self.model, open_clip.list_models())
        if self.downloads or self.tag:
            require("backbone.tag", self.tag, open_clip.list_pretrained_tags_by_model(self.model))

    def build(self) -> Encoder:
        published = open_clip.get_pretrained_cfg(self.model, self.tag) if self.tag else {}
        source = str(self.weights or self.tag) if self.pretrained else None
        logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # it logs what it then raises
        usual_size = _usual_size(self.model)
        with self.loading(usual_size), _NoRandomStart() if self.pretrained else nullcontext():
            model = open_clip.create_model(
                self.model,
                source,
                force_image_size=self.size,
                # Weights that were trained with QuickGELU give worse features without it.
                force_quick_gelu=published.get("quick_gelu", False),
                pretrained_text=False,
                require_pretrained=self.pretrained,
            )
        data = {**model.visual.preprocess_cfg, **published}
        preprocess = Preprocess(self.size, data["mean"], data["std"], data["interpolation"])
        corpus = (
            "OpenAI's web images" if self.tag == "openai" else f"open_clip's {self.tag} weights"
        )
        tower = model.visual
        self.require_fit(tower, usual_size)
        plain = isinstance(tower, open_clip.transformer.VisionTransformer)
        module = self.read_out(tower, len(tower.transformer.resblocks) if plain else 0, _tokens)
        return Encoder(module, preprocess, self.trained_on(corpus), self.downloads)


def _treatment(model: str, tag: str) -> tuple[object, ...]:
    published = open_clip.get_pretrained_cfg(model, tag)
    return bool(published.get("quick_gelu")), published["mean"], published["std"]


def _usual_size(model: str) -> int:
    size = open_clip.get_model_config(model).get("vision_cfg", {}).get("image_size", 224)
    return size if isinstance(size, int) else int(size[0])


class _NoRandomStart(TorchFunctionMode):
    """Drawing weights that a strict load then replaces takes longer than the load."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _tokens(tower: Any, images: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
    found = tower.forward_intermediates(
        images, count, intermediates_only=True, output_fmt="NLC", output_extra_tokens=True
    )
    return list(zip(found["image_intermediates"], found["image_intermediates_prefix"], strict=True))


@dataclass(frozen=True)
class Clip(OpenClip):
    model: str = option("ViT-B-32-quickgelu", "open_clip's name for the model.")
    tag: str = option("openai", _TAG)
