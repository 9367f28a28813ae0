"""Sheets of faces that a DiT draws."""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Workshop
from fbpbench_dit.diffusion import add_noise
from fbpbench_dit.model import DiT


@torch.no_grad()
def denoise(
    model: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    levels: Tensor,
    steps: int,
    clip: Callable[[Tensor], Tensor] = lambda images: images.clamp(-1, 1),
) -> Tensor:
    """From noise to latents, by DDIM steps down the levels ᾱ that were trained on. `clip` keeps a
    latent's image within −1..1."""
    times = torch.linspace(len(levels) - 1, 0, steps + 1).round().long().to(x.device)
    for t, earlier in pairwise(times):
        signal, spread = levels[t].sqrt(), (1 - levels[t]).sqrt()
        clean = clip((x - spread * model(x, t[None]).float()) / signal)
        x = add_noise(clean, levels[earlier], (x - signal * clean) / spread)
    return clean


def draw_sheet(
    model: DiT, levels: Tensor, workshop: Workshop, path: Path, count: int, steps: int, seed: int
) -> None:
    def clip(latents: Tensor) -> Tensor:
        return model.latents(model.images(latents).clamp(-1, 1))

    shape, generator = model.shape, torch.Generator().manual_seed(seed)
    side = shape.grids[0] * shape.latent_patch
    noise = torch.randn(count, shape.channels, side, side, generator=generator)
    levels = levels.to(workshop.device)
    with workshop.autocast():
        drawn = [
            denoise(model, x.to(workshop.device), levels, steps, clip) for x in noise.split(16)
        ]
    pixels = ((model.images(torch.cat(drawn)) + 1) * 127.5).round().clamp(0, 255).byte()
    workshop.save_sheet(pixels, path, math.isqrt(count - 1) + 1)
