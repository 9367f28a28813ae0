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

_FACE_MIDDLE, _FACE_HEIGHT = 0.52, 1.25  # down an aligned square; in widths of the oval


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


class Centre(nn.Module):
    """Gives a model the central `size` pixels of larger images."""

    def __init__(self, model: nn.Module, size: int) -> None:
        super().__init__()
        self.model, self.size = model, size

    def forward(self, images: Tensor) -> Any:
        corner = (images.shape[3] - self.size) // 2
        return self.model(images[:, :, corner : corner + self.size, corner : corner + self.size])


class FacePatches(nn.Module):
    """Keeps a transformer's prefix tokens, and the `count` patches that an upright oval around the
    middle of an aligned face reaches first. The blocks never see the others."""

    kept: Tensor

    def __init__(self, count: int, grid: int, prefix: int) -> None:
        super().__init__()
        places = (torch.arange(grid) + 0.5) / grid
        reach = ((places[:, None] - _FACE_MIDDLE) / _FACE_HEIGHT) ** 2 + (places - 0.5) ** 2
        patches = reach.flatten().round(decimals=6).argsort(stable=True)[:count].sort().values
        kept = torch.cat([torch.arange(prefix), prefix + patches])
        self.register_buffer("kept", kept, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens.index_select(1, self.kept)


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
