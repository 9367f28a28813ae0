"""Pre-training by denoising (Diff-FBP's Eq. 2)."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import mse_loss

from fbpbench.api import Context, Trainer
from fbpbench_dit.diffusion import TIMESTEPS, add_noise
from fbpbench_dit.model import DiT, Shape

VERSION = 1


@dataclass(frozen=True)
class Schedule:
    lr: float
    batch_size: int
    warmup: int


def average_decay(step: int) -> float:
    """Warmed up: a fixed 0.9999 would still hold 37% of the random start after 10,000 steps."""
    return min(0.9999, (1 + step) / (10 + step))


class Denoising(Trainer):
    def __init__(
        self, shape: Shape, schedule: Schedule, images: Sequence[Path], context: Context
    ) -> None:
        self.schedule, self.context = schedule, context
        self.model = DiT(shape).to(context.device)
        self.average = deepcopy(self.model).requires_grad_(False)
        self.optimiser = torch.optim.AdamW(self.model.parameters(), weight_decay=0, fused=True)
        self.pixels = context.pixels(images, shape.size, "bicubic")
        self.parts = {"model": self.model, "average": self.average, "optimiser": self.optimiser}
        self.product = nn.ModuleDict({"dit": self.average})  # the keys that `Features` has

    def step(self, index: int) -> Mapping[str, float]:
        count, device = self.schedule.batch_size, self.context.device
        images = self.pixels[torch.randint(len(self.pixels), (count,))].to(device) / 127.5 - 1
        images = torch.where(
            torch.rand(count, 1, 1, 1, device=device) < 0.5, images.flip(3), images
        )
        t, noise = torch.randint(TIMESTEPS, (count,), device=device), torch.randn_like(images)
        with self.context.autocast():
            predicted = self.model(add_noise(images, t, noise), t)
        loss = mse_loss(predicted.float(), noise)

        warmed = min(1, (index + 1) / (self.schedule.warmup + 1))
        self.optimiser.param_groups[0]["lr"] = self.schedule.lr * warmed
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        for mean, value in zip(self.average.parameters(), self.model.parameters(), strict=True):
            mean.lerp_(value.detach(), 1 - average_decay(index))
        return {"loss": loss.item()}
