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
    model: Callable[[Tensor, Tensor], Tensor], x: Tensor, levels: Tensor, steps: int
) -> Tensor:
    """From noise to images in −1..1, by DDIM steps down the levels ᾱ that were trained on."""
    times = torch.linspace(len(levels) - 1, 0, steps + 1).round().long().to(x.device)
    for t, earlier in pairwise(times):
        signal, spread = levels[t].sqrt(), (1 - levels[t]).sqrt()
        image = ((x - spread * model(x, t[None]).float()) / signal).clamp(-1, 1)
        x = add_noise(image, levels[earlier], (x - signal * image) / spread)
    return image


def draw_sheet(
    model: DiT, levels: Tensor, workshop: Workshop, path: Path, count: int, steps: int, seed: int
) -> None:
    side = model.shape.size
    noise = torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(seed))
    levels = levels.to(workshop.device)
    with workshop.autocast():
        faces = [denoise(model, x.to(workshop.device), levels, steps) for x in noise.split(16)]
    pixels = ((torch.cat(faces) + 1) * 127.5).round().clamp(0, 255).byte()
    workshop.save_sheet(pixels, path, math.isqrt(count - 1) + 1)
