"""Sheets of faces that a DiT draws."""

import math
from pathlib import Path

import torch
from torch import Tensor
from torchvision.utils import save_image

from fbpbench.api import Context
from fbpbench_dit.diffusion import denoise
from fbpbench_dit.model import DiT


def draw_sheet(
    model: DiT, levels: Tensor, context: Context, path: Path, count: int, steps: int, seed: int
) -> None:
    side = model.shape.size
    noise = torch.randn(count, 3, side, side, generator=torch.Generator().manual_seed(seed))
    levels = levels.to(context.device)
    with context.autocast():
        faces = [denoise(model, x.to(context.device), levels, steps) for x in noise.split(16)]
    path.parent.mkdir(parents=True, exist_ok=True)
    save_image((torch.cat(faces) + 1) / 2, path, "png", nrow=math.isqrt(count - 1) + 1)
