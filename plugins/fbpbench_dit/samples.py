"""Sheets of faces that a DiT draws."""

import math
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Workshop
from fbpbench_dit.diffusion import denoise
from fbpbench_dit.model import DiT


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
