"""Adaptive discriminator augmentation: differentiable changes, each made with probability p."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

TARGET = 0.6  # of the mean sign of the discriminator's logits on real images
INTERVAL = 4  # batches

Changes = Callable[[Tensor], Tensor]
"""Changes each image of one batch in its own way."""


class Ada(nn.Module):
    p: Tensor
    signs: Tensor

    def __init__(self, pace: float) -> None:
        """`pace` is the number of images in which p can go from 0 to 1."""
        super().__init__()
        self.pace = pace
        self.register_buffer("p", torch.zeros(()))
        self.register_buffer("signs", torch.zeros(()))

    def observe(self, real_logits: Tensor, step: int) -> None:
        """Raise p while the discriminator is too sure of the real images, and lower it if not.
        The logits are on the CPU, as p is."""
        self.signs += real_logits.detach().sign().mean() / INTERVAL
        if (step + 1) % INTERVAL == 0:
            change = (self.signs - TARGET).sign() * INTERVAL * len(real_logits) / self.pace
            self.p.add_(change).clamp_(0, 1)
            self.signs.zero_()

    def draw(self, batches: int, like: Tensor) -> list[Changes]:
        """Changes for several batches of images `like` these. They reach the device in one copy."""
        count, p = batches * len(like), float(self.p)
        if p == 0:
            return [nn.Identity()] * batches
        maps = _geometry(count, like.shape[-1], p).flatten(1), _colour(count, p).flatten(1)
        return [partial(_change, own) for own in torch.cat(maps, 1).to(like.device).chunk(batches)]


def _change(maps: Tensor, images: Tensor) -> Tensor:
    geometry, colour = maps[:, :6].view(-1, 2, 3), maps[:, 6:].view(-1, 3, 4)
    mixed = colour[:, :, :3] @ warp(images, geometry).flatten(2) + colour[:, :, 3:]
    return mixed.view(images.shape)


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Bilinear resampling with mirrored edges. Each (2, 3) matrix takes an output pixel's place,
    measured from the centre, to its source.

    Built from `gather`, since R1 needs a second derivative that `grid_sample` may lack.
    """
    size = images.shape[-1]
    centre = (size - 1) / 2
    axis = torch.arange(size, device=images.device) - centre
    places = torch.stack([axis.repeat(size), axis.repeat_interleave(size)])  # (2, H·W) as x, y
    source = matrices[:, :, :2] @ places + matrices[:, :, 2:] + centre
    corner, fraction = source.floor().long(), source - source.floor()
    flat, result = images.flatten(2), torch.zeros_like(images).flatten(2)
    for dx in (0, 1):
        for dy in (0, 1):
            index = _mirror(corner[:, 1] + dy, size) * size + _mirror(corner[:, 0] + dx, size)
            weight = (1 - dx - fraction[:, 0]).abs() * (1 - dy - fraction[:, 1]).abs()
            result = result + flat.gather(2, index[:, None].expand_as(flat)) * weight[:, None]
    return result.view(images.shape)


def _mirror(index: Tensor, size: int) -> Tensor:
    return size - 1 - (index % (2 * size - 2) - (size - 1)).abs()


def _sometimes(p: float, values: Tensor) -> Tensor:
    """Each row of values with probability p, and otherwise zero, which changes nothing."""
    return values * (torch.rand(len(values), *[1] * (values.dim() - 1)) < p)


def _turn(angles: Tensor) -> Tensor:
    return torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)


def _geometry(count: int, size: int, p: float) -> Tensor:
    def rotation() -> Tensor:  # there are two, so each is rarer
        return _turn(_sometimes(1 - math.sqrt(1 - p), (2 * torch.rand(count) - 1) * math.pi))

    flip = 1 - 2 * _sometimes(p, torch.randint(2, (count,)))
    quarter_turns = _turn(_sometimes(p, torch.randint(4, (count,))) * math.pi / 2).round()
    zoom = 2 ** _sometimes(p, 0.2 * torch.randn(count))
    stretch = 2 ** _sometimes(p, 0.2 * torch.randn(count))
    scaling = torch.stack([flip * zoom * stretch, zoom / stretch], 1).diag_embed()
    whole_shift = _sometimes(p, (2 * torch.rand(count, 2) - 1) * size / 8).round()
    shift = whole_shift + _sometimes(p, torch.randn(count, 2) * size / 8)
    return torch.cat([quarter_turns @ rotation() @ scaling @ rotation(), shift[:, :, None]], 2)


def _colour(count: int, p: float) -> Tensor:
    """(B, 3, 4): brightness, contrast, a flip of luma, hue and saturation, as one affine map."""

    def draw(values: Tensor) -> Tensor:
        return _sometimes(p, values).view(count, 1, 1)

    grey = torch.full((3, 3), 1 / 3)  # the projection onto the grey axis
    chroma = torch.eye(3) - grey
    across = torch.tensor([[0.0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    brightness = draw(0.2 * torch.randn(count))
    contrast = 2 ** draw(0.5 * torch.randn(count))
    luma = 1 - 2 * draw(torch.randint(2, (count,)))
    hue = draw((2 * torch.rand(count) - 1) * math.pi)
    saturation = 2 ** draw(torch.randn(count))
    matrix = contrast * (luma * grey + saturation * (hue.cos() * chroma + hue.sin() * across))
    return torch.cat([matrix, matrix.sum(2, keepdim=True) * brightness], 2)
