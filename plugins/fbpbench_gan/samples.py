"""Faces that a trained generator draws."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fbpbench_gan.networks import Generator

_BATCH = 32


def draw_w(generator: Generator, groups: Tensor, random: torch.Generator) -> Tensor:
    z = torch.randn(len(groups), generator.mapping.n_inputs, generator=random)
    w: Tensor = generator.mapping(z.to(generator.start.device), groups.to(generator.start.device))
    return w


def as_pixels(images: Tensor) -> Tensor:
    return ((images.detach() + 1) * 127.5).round().clamp(0, 255).byte().cpu()


@torch.no_grad()
def samples(
    generator: Generator, groups: Tensor, seed: int = 0, truncation: float = 1
) -> Iterator[Tensor]:
    """Batches of uint8 images, one for each entry of `groups`. A truncation under 1 trades variety
    for quality."""
    random = torch.Generator().manual_seed(seed)
    for batch in groups.split(_BATCH):
        w = generator.w_mean.lerp(draw_w(generator, batch, random), truncation)
        yield as_pixels(generator(w, generator.noise(len(w), random)))


def sample_rows(generator: Generator, columns: int, seed: int = 0, truncation: float = 1) -> Tensor:
    """The images of a sheet that has a row for each group."""
    groups = torch.arange(generator.shape.n_classes).repeat_interleave(columns)
    return torch.cat(list(samples(generator, groups, seed, truncation)))
