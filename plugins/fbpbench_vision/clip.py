"""Backbones from open_clip: the image tower's embedding.

open_clip takes seconds to import, so it is imported only where it is needed.
"""

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from fbpbench.api import Encoder, UserError, option
from fbpbench_vision.pretrained import (
    HUB,
    Pretrained,
    asking_hub,
    own_size,
    require,
    require_agreement,
)
from fbpbench_vision.readout import Read, timm_tokens

_TAG = "open_clip's name for the weights, which also sets the activation and normalisation."
# Known to exist and to read 224 px, so that a run whose features are cached imports nothing.
_KNOWN = {
    **dict.fromkeys(("ViT-B-32-quickgelu", "ViT-B-16-quickgelu", "ViT-L-14-quickgelu"), "openai"),
    "ViT-B-16-SigLIP2": "webli",
}


@dataclass(frozen=True)
class OpenClip(Pretrained):
    spelling = "OpenCLIP"

    tag: str = option("", _TAG)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A local file is treated as the model's published weights are, if they all agree."""
        model = given.get("model", cls.model)
        size = own_size(given, _usual_size(model))
        if model.startswith(HUB):
            return size | {"tag": ""}
        if not given.get("weights") or given.get("tag"):
            return size
        import open_clip

        tags = open_clip.list_pretrained_tags_by_model(model)
        require_agreement(model, {tag: _treatment(model, tag) for tag in tags}, "backbone.tag=TAG")
        return size if cls.tag in tags else size | {"tag": next(iter(tags), "")}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise UserError(
                "Name the open_clip model, as in "
                "--set backbone.model=ViT-B-16-quickgelu --set backbone.tag=openai."
            )
        if self.model.startswith(HUB):
            if self.tag or self.weights:
                raise UserError(f"{self.model} brings its weights: leave out the tag and the file.")
            return
        if _KNOWN.get(self.model) == self.tag:
            return
        import open_clip

        require("open_clip model", self.model, open_clip.list_models())
        if self.downloads or self.tag:
            require("backbone.tag", self.tag, open_clip.list_pretrained_tags_by_model(self.model))

    def is_predictable(self) -> bool:
        """Not for a subclass, or once other code has had the chance to alter open_clip."""
        return self.downloads and type(self) in (OpenClip, Clip) and "open_clip" not in sys.modules

    def build(self) -> Encoder:
        import open_clip

        published = open_clip.get_pretrained_cfg(self.model, self.tag) if self.tag else {}
        source = (str(self.weights or self.tag) or None) if self.pretrained else None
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
                load_weights=self.pretrained,
                require_pretrained=self.pretrained,
                weights_only=True,
            )
        data = {**model.visual.preprocess_cfg, **published}
        corpus = f"open_clip's {self.tag or self.model} weights"
        if self.tag == "openai":
            corpus = "OpenAI's web images"
        tower = model.visual
        self.require_fit(tower, usual_size)
        if isinstance(tower, open_clip.transformer.VisionTransformer):
            tower.output_tokens = False  # CoCa's would also return its tokens
            if self.patches:
                tower.patch_dropout = self.face_patches(tower.grid_size[0], 1)
            module = self.read_out(tower, len(tower.transformer.resblocks), _tokens)
        else:
            module = self.read_timm(tower, getattr(tower, "trunk", None), _trunk_tokens)
        return self.encoder(module, data, corpus)


def _treatment(model: str, tag: str) -> tuple[object, ...]:
    import open_clip

    published = open_clip.get_pretrained_cfg(model, tag)
    return bool(published.get("quick_gelu")), published["mean"], published["std"]


def _usual_size(model: str) -> int:
    if model in _KNOWN:
        return 224
    import open_clip

    with asking_hub(model):
        config = open_clip.get_model_config(model) or {}
    size = config.get("vision_cfg", {}).get("image_size", 224)
    return size if isinstance(size, int) else int(size[0])


class _NoRandomStart(TorchFunctionMode):
    """Drawing weights that a strict load then replaces takes longer than the load."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _tokens(tower: Any, images: Tensor, count: int) -> Read:
    found = tower.forward_intermediates(images, count, output_fmt="NLC", output_extra_tokens=True)
    blocks = zip(found["image_intermediates"], found["image_intermediates_prefix"], strict=True)
    return list(blocks), found["image_features"]


def _trunk_tokens(tower: Any, images: Tensor, count: int) -> Read:
    blocks, output = timm_tokens(tower.trunk, images, count)
    return blocks, tower.head(output)


@dataclass(frozen=True)
class Clip(OpenClip):
    spelling = "CLIP"

    model: str = option("ViT-B-32-quickgelu", "open_clip's name for the model.")
    tag: str = option("openai", _TAG)
