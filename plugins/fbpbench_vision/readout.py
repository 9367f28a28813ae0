"""Other features than a model's own output. Shapes: B images, N patches, D width."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from fbpbench.api import grid_means

Pooling = Literal["cls", "mean", "grid", "output"]
Read = tuple[Sequence[tuple[Tensor, Tensor]], Tensor]
"""Each block's patch and prefix tokens, and the model's own output."""
Tokens = Callable[[nn.Module, Tensor, int], Read]
"""It takes a model, images and a count of last blocks."""


class Blocks(nn.Module):
    """The last blocks of a vision transformer, each pooled in one or more ways."""

    def __init__(
        self, model: nn.Module, tokens: Tokens, count: int, pooling: Sequence[Pooling]
    ) -> None:
        super().__init__()
        self.model, self.tokens, self.count, self.pooling = model, tokens, count, pooling

    def forward(self, images: Tensor) -> Tensor:
        blocks, output = self.tokens(self.model, images, self.count)
        pooled = [_pool(*block, way) for block in blocks for way in self.pooling if way != "output"]
        return torch.cat([*pooled, output.float()] if "output" in self.pooling else pooled, 1)


class Unpooled(nn.Module):
    """The tokens of a vision transformer's last blocks, or else a model's last feature map."""

    def __init__(self, model: nn.Module, tokens: Tokens, count: int) -> None:
        super().__init__()
        self.model, self.tokens, self.count = model, tokens, count

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if self.count:
            blocks = reversed(self.tokens(self.model, images, self.count)[0])
            joined = [torch.cat([prefix, patches], 1) for patches, prefix in blocks]
            return {f"tokens-{back}" if back else "tokens": t for back, t in enumerate(joined)}
        trunk: Any = getattr(self.model, "trunk", self.model)
        if isinstance(getattr(trunk, "features", None), nn.Sequential):  # torchvision's AlexNet
            return {"map": trunk.features(images)}
        if not hasattr(trunk, "forward_features"):  # open_clip's ResNets
            found = trunk.forward_intermediates(images, 1, intermediates_only=True)
            return {"map": found["image_intermediates"][0]}
        last = trunk.forward_features(images)
        if last.dim() == 3:
            return {"tokens": last}
        channels_last = getattr(trunk, "output_fmt", "") == "NHWC"
        return {"map": last.permute(0, 3, 1, 2) if channels_last else last}


class FlipAverage(nn.Module):
    """The mean over an image and its mirror. Training flips at random, so it takes one pass."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.model(images).float()
        return features if self.training else (features + self.model(images.flip(3))) / 2


def timm_tokens(model: Any, images: Tensor, count: int) -> Read:
    last, found = model.forward_intermediates(
        images, count, return_prefix_tokens=True, output_fmt="NLC"
    )
    blocks = found if model.num_prefix_tokens else [(patches, patches[:, :0]) for patches in found]
    return blocks, model.forward_head(last)


def _pool(patches: Tensor, prefix: Tensor, way: Pooling) -> Tensor:
    """patches (B, N, D) and prefix (B, tokens, D), the class token first."""
    if way == "cls":
        return prefix[:, 0].float()
    if way == "mean":
        return patches.float().mean(1)
    maps = patches.float().mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
    return grid_means(maps, 2).flatten(1)
