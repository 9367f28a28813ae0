"""Backbones from open_clip: the image tower's embedding."""

import logging
from dataclasses import dataclass

import open_clip

from fbpbench.api import Encoder, Preprocess, UserError, option
from fbpbench_vision.weights import Published, require

_TAG = "open_clip's name for the weights, which also sets the normalisation."


@dataclass(frozen=True)
class OpenClip(Published):
    tag: str = option("", _TAG)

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
        with self.loading():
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
        return Encoder(model.visual, preprocess, self.trained_on(corpus), self.downloads)


@dataclass(frozen=True)
class Clip(OpenClip):
    model: str = option("ViT-B-32-quickgelu", "open_clip's name for the model.")
    tag: str = option("openai", _TAG)
