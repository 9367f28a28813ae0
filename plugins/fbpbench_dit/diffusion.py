"""The forward process of Diff-FBP's Eq. 1 and 2. Timesteps count from 0."""

import torch
from torch import Tensor

TIMESTEPS = 1000
BETAS = torch.linspace(1e-4, 0.02, TIMESTEPS, dtype=torch.float64)
ALPHA_BARS = (1 - BETAS).cumprod(0).float()


def add_noise(images: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """√ᾱₜ x₀ + √(1 − ᾱₜ) ε."""
    alpha_bar = ALPHA_BARS.to(images.device)[t].view(-1, 1, 1, 1)
    return alpha_bar.sqrt() * images + (1 - alpha_bar).sqrt() * noise
