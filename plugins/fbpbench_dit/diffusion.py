"""The forward process of Diff-FBP's Eq. 1 and 2. Timesteps count from 0."""

import math
from typing import Literal

import torch
from torch import Tensor

TIMESTEPS = 1000
Noise = Literal["linear", "cosine"]


def alpha_bars(noise: Noise) -> Tensor:
    """ᾱₜ: the share of the image's variance that is left at each timestep."""
    if noise == "linear":
        betas = torch.linspace(1e-4, 0.02, TIMESTEPS, dtype=torch.float64)
    else:  # keeps more of the image for longer
        times = torch.linspace(0, 1, TIMESTEPS + 1, dtype=torch.float64)
        left = ((times + 0.008) / 1.008 * math.pi / 2).cos().square()
        betas = (1 - left[1:] / left[:-1]).clamp(max=0.999)
    return (1 - betas).cumprod(0).float()


def add_noise(images: Tensor, alpha_bar: Tensor, noise: Tensor) -> Tensor:
    """√ᾱₜ x₀ + √(1 − ᾱₜ) ε, with one ᾱₜ for each image or for all."""
    alpha_bar = alpha_bar.view(-1, 1, 1, 1)
    return alpha_bar.sqrt() * images + (1 - alpha_bar).sqrt() * noise
