"""fbpbench's own recipes. They are the same under every preset."""

from typing import get_args

from fbpbench.api import Method, Preset, Recipe


def _own(recipe: Recipe) -> Method:
    return Method("fbpbench's own recipe", dict.fromkeys(get_args(Preset), recipe))


_SIGLIP = {
    "open-clip.model": "ViT-B-16-SigLIP2",
    "open-clip.tag": "webli",
    "open-clip.pooling": ("mean", "output"),
    "open-clip.framing": "whole",
}
_CHEAP_VIEWS = {
    "backbone.blocks": 6,
    "small.model": "ViT-B-16-quickgelu",
    "small.framing": "aligned",
    "small.size": 160,
    "oval.model": "ViT-B-16-quickgelu",
    "oval.framing": "aligned",
    "oval.patches": 96,
}

CLIP_VIEWS = _own(Recipe("clip+small=clip+oval=clip", "blend", faces="both", set=_CHEAP_VIEWS))
CLIP_SIGLIP = _own(
    Recipe(
        "clip+open-clip",
        "blend",
        faces="both",
        set={"backbone.blocks": 6, "clip.model": "ViT-B-16-quickgelu", **_SIGLIP},
    )
)
CLIP_ALL = _own(
    Recipe(
        "clip+small=clip+oval=clip+inner=clip+full=clip+open-clip",
        "blend",
        faces="both",
        set={
            **_CHEAP_VIEWS,
            "inner.framing": "aligned",
            "inner.centre": 0.64,
            "full.model": "ViT-B-16-quickgelu",
            **_SIGLIP,
        },
    )
)
CLIP_LARGE = _own(
    Recipe(
        "large=clip+base=clip+small=clip+open-clip",
        "kernel",
        faces="both",
        set={
            "large.model": "ViT-L-14-quickgelu",
            "large.blocks": 6,
            "base.model": "ViT-B-16-quickgelu",
            "base.blocks": 3,
            "small.blocks": 3,
            "small.flip": True,
            "small.framing": "whole",
            "open-clip.blocks": 3,
            **_SIGLIP,
        },
    )
)
CLIP_FAST = _own(Recipe("clip", "blend", set={"backbone.blocks": 6}))
