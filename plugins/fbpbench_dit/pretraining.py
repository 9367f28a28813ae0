"""Pre-training by denoising (Diff-FBP's Eq. 2)."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fbpbench.api import Context, ImageFile, Trainer, UserError
from fbpbench_dit.diffusion import Noise, add_noise, alpha_bars
from fbpbench_dit.model import DiT, Shape, patchify, unpatchify
from fbpbench_dit.muon import Muon

_HELD_OUT, _CHECKS = 128, 20  # at most this many images, scored this many times
_FOR_COMPONENTS = 2**22  # the principal components come from about this many pixels
Optimiser = Literal["adamw", "muon"]


@dataclass(frozen=True)
class Schedule:
    steps: int
    lr: float
    batch_size: int
    warmup: int
    noise: Noise
    timesteps: int
    window: int | None
    optimiser: Optimiser
    cooldown: float

    def rate(self, index: int) -> float:
        """The learning rate rises, stays level, and falls towards zero in a straight line."""
        share = min(1, (index + 1) / (self.warmup + 1))
        if self.cooldown:
            share *= min(1, (self.steps - index) / (self.cooldown * self.steps))
        return self.lr * share

    @property
    def levels(self) -> Tensor:
        return alpha_bars(self.noise)[: self.timesteps]


def average_decay(step: int) -> float:
    """Warmed up: a fixed 0.9999 would still hold 37% of the random start after 10,000 steps."""
    return min(0.9999, (1 + step) / (10 + step))


def random_windows(count: int, window: int, grid: int, device: torch.device) -> Tensor:
    """For each image, the numbers (window²,) of the patches in a random square of the grid."""
    steps = torch.arange(window, device=device)
    top, left = torch.randint(grid - window + 1, (2, count, 1, 1), device=device)
    places: Tensor = (top + steps[:, None]) * grid + left + steps
    return places.flatten(1)


def windows_of_every_scale(count: int, window: int, shape: Shape, device: torch.device) -> Tensor:
    """As `random_windows`, but each image has a random scale."""
    each = [shape.first_place(g) + random_windows(count, window, g, device) for g in shape.grids]
    if len(each) == 1:
        return each[0]
    scales = torch.randint(len(each), (1, count, 1), device=device)
    return torch.stack(each).take_along_dim(scales, 0)[0]


def all_patches(images: Tensor, shape: Shape) -> Tensor:
    """The patches (B, N, P·P·3) of every scale, in the order of their places."""
    return torch.cat([patchify(shape.resized(images, g), shape.patch) for g in shape.grids], 1)


def _optimisers(model: DiT, name: Optimiser, context: Context) -> dict[str, torch.optim.Optimizer]:
    """Muon takes the matrices of the blocks' attention and MLP, and leaves the rest to AdamW."""
    rest, found = dict(model.named_parameters()), dict[str, torch.optim.Optimizer]()
    if name == "muon":
        inner = [key for key in rest if key.startswith("blocks.") and "modulation" not in key]
        matrices = [rest.pop(key) for key in inner if key.endswith("weight")]
        found["muon"] = Muon(matrices, context.autocast)
    return found | {"optimiser": torch.optim.AdamW(rest.values(), weight_decay=0, fused=True)}


class Denoising(Trainer):
    """Every process draws the whole batch and learns from its own share, in `accumulate` pieces.
    So neither number changes what is learnt, beyond rounding."""

    def __init__(
        self,
        shape: Shape,
        schedule: Schedule,
        images: Sequence[ImageFile],
        accumulate: int,
        context: Context,
    ) -> None:
        team = context.team
        if team and schedule.batch_size < team.num_processes * accumulate:
            raise UserError("backbone.batch_size must be at least processes × backbone.accumulate.")
        self.schedule, self.context, self.accumulate = schedule, context, accumulate
        self.rank: int = team.process_index if team else 0
        self.processes: int = team.num_processes if team else 1
        model = DiT(shape)
        self.pixels = context.pixels(images, shape.size, "bicubic")
        order, count = torch.randperm(len(images)), min(_HELD_OUT, len(images) // 20)
        self.held_out, self.learnt = order[:count], order[count:]
        if model.components is not None:
            some = self.pixels[self.learnt[: _FOR_COMPONENTS // shape.size**2]] / 127.5 - 1
            model.components.fit(all_patches(some, shape).flatten(0, 1))
        model.to(context.device)
        self.average = deepcopy(model).requires_grad_(False)
        self.model = team.prepare_model(model) if team else model
        self.optimisers = _optimisers(model, schedule.optimiser, context)
        self.scaler = context.gradient_scaler()
        self.levels = schedule.levels.to(context.device)
        models = {"model": model, "average": self.average}
        self.parts = {**models, **self.optimisers, "gradient_scaler": self.scaler}
        self.product = nn.ModuleDict({"dit": self.average})  # the keys that `Features` has

    def step(self, index: int) -> Mapping[str, float]:
        self.model.zero_grad()
        values = {"loss": self._backward()}
        for optimiser in self.optimisers.values():
            optimiser.param_groups[0]["lr"] = self.schedule.rate(index)
            self.scaler.step(optimiser)
        self.scaler.update()
        means, weights = list(self.average.parameters()), list(self.model.parameters())
        get_ema_multi_avg_fn(average_decay(index))(means, weights, None)
        left, interval = self.schedule.steps - 1 - index, -(-self.schedule.steps // _CHECKS)
        if len(self.held_out) and left % interval == 0:
            values["held_out_loss"] = self._held_out_loss()
        return values

    def read_ahead(self) -> None:
        self.pixels.read_ahead(self._own_rows())

    def _own_rows(self) -> Tensor:
        """A step's first draw."""
        rows = self.learnt[torch.randint(len(self.learnt), (self.schedule.batch_size,))]
        return rows.tensor_split(self.processes)[self.rank]

    def _backward(self) -> float:
        count, device, team = self.schedule.batch_size, self.context.device, self.context.team
        batches = self._images(self._own_rows()).tensor_split(self.accumulate)
        flips = torch.rand(count, 1, 1, 1, device=device) < 0.5
        t = torch.randint(len(self.levels), (count,), device=device)
        shape = self.average.shape
        window = min(self.schedule.window or shape.size, *shape.grids)
        noise = torch.randn(
            count, shape.channels, *[window * shape.latent_patch] * 2, device=device
        )
        places = None
        if window < shape.grids[0]:
            places = windows_of_every_scale(count, window, shape, device)

        shares = (
            torch.arange(count)
            .tensor_split(self.processes)[self.rank]
            .tensor_split(self.accumulate)
        )
        pieces = [slice(int(share[0]), int(share[-1]) + 1) for share in shares]  # no copy to a GPU
        total = torch.zeros((), device=device)
        for piece, plain in zip(pieces, batches, strict=True):
            images = torch.where(flips[piece], plain.flip(3), plain)
            own = None if places is None else places[piece]
            with team.no_sync(self.model) if team and piece is not pieces[-1] else nullcontext():
                loss = self._loss(
                    self.model, self._latents(images, own), t[piece], noise[piece], own
                )
                share = loss * len(images) / count
                self.scaler.scale(share * self.processes).backward()  # the processes' are averaged
            total += share.detach()
        return float(team.reduce(total, "sum") if team else total)

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        """The averaged weights' loss on the held-out images, whole and at the largest scale, with
        the same noise every time."""
        generator, device = torch.Generator().manual_seed(0), self.context.device
        count = len(self.held_out)
        times = ((torch.arange(count, device=device) + 0.5) * len(self.levels) / count).long()
        total = 0.0
        for rows, t in zip(self.held_out.split(16), times.split(16), strict=True):
            latents = self._latents(self._images(rows))
            noise = torch.randn(latents.shape, generator=generator).to(device)
            total += float(self._loss(self.average, latents, t, noise)) * len(rows)
        return total / count

    def _images(self, rows: Tensor) -> Tensor:
        return self.pixels[rows].to(self.context.device, non_blocking=True) / 127.5 - 1

    def _latents(self, images: Tensor, places: Tensor | None = None) -> Tensor:
        shape = self.average.shape
        if places is None:
            return self.average.latents(shape.resized(images, shape.grids[0]))
        windows = all_patches(images, shape).take_along_dim(places[..., None], 1)
        return self.average.latents(unpatchify(windows, shape.patch))

    def _loss(
        self,
        model: nn.Module,
        latents: Tensor,
        t: Tensor,
        noise: Tensor,
        places: Tensor | None = None,
    ) -> Tensor:
        with self.context.autocast(scaled=True):
            predicted = model(add_noise(latents, self.levels[t], noise), t, places)
        return mse_loss(predicted.float(), noise)
