"""StyleGAN2-ADA's training step, and a shorter way that also learns to redraw real images."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, softplus
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fbpbench.api import Context, Trainer, UserError
from fbpbench_gan.ada import Ada, Changes
from fbpbench_gan.mixture import Mixture, mirror_half
from fbpbench_gan.networks import Discriminator, Generator, Shape

_R1_INTERVAL, _PATH_INTERVAL = 16, 4
_PATH_WEIGHT, _PATH_DECAY = 2, 0.01
_MIXING = 0.9
_W_DECAY = 0.995
_ALONE_RATE = 0.05  # of the steps without a discriminator
_REDRAWING_WEIGHT = 5
_MOST_LOGIT = 8


@dataclass(frozen=True)
class Schedule:
    kimg: float
    batch_size: int
    lr: float
    r1: float
    alone: float = 1 / 3

    @property
    def steps(self) -> int:
        return max(1, round(1000 * self.kimg / self.batch_size))

    @property
    def ada_pace(self) -> float:
        """500 kimg as published, or half of a shorter run."""
        return 1000 * min(500, self.kimg / 2)

    def average_decay(self, step: int) -> float:
        """A half-life of 5 kimg, and at most 5% of the images seen."""
        half_life = min(5000, 0.05 * (step + 1) * self.batch_size)
        return float(0.5 ** (self.batch_size / half_life))


class Adversarial(Trainer):
    """With several processes, each draws its own share of the batch. Gradients and running values
    are averaged by hand, because DistributedDataParallel does not allow second derivatives."""

    def __init__(
        self,
        shape: Shape,
        schedule: Schedule,
        images: Sequence[Path],
        classes: Sequence[int],
        context: Context,
    ) -> None:
        self.schedule, self.context = schedule, context
        self.share, uneven = divmod(schedule.batch_size, getattr(context.team, "num_processes", 1))
        if uneven or self.share < 2:
            raise UserError("augmenter.batch_size must give each process an equal share, from 2.")
        self.generator = Generator(shape).to(context.device)
        self.discriminator = Discriminator(shape).to(context.device)
        self.product = deepcopy(self.generator).requires_grad_(False)
        self.ada = Ada(schedule.ada_pace)
        self.path_mean = torch.zeros((), device=context.device)
        running = nn.Module()
        running.register_buffer("path_mean", self.path_mean)
        self.g_optimiser = _adam(self.generator, schedule.lr, _PATH_INTERVAL)
        self.d_optimiser = _adam(self.discriminator, schedule.lr, _R1_INTERVAL)
        self.pixels = context.pixels(images, shape.size, "lanczos")
        self.classes = torch.tensor(classes)
        self.parts = {
            "generator": self.generator,
            "discriminator": self.discriminator,
            "average": self.product,
            "ada": self.ada,
            "running": running,
            "g_optimiser": self.g_optimiser,
            "d_optimiser": self.d_optimiser,
        }

    def read_ahead(self) -> None:
        self.pixels.read_ahead(self._own_rows())

    def _own_rows(self) -> Tensor:
        """A step's first draw. From here on, each process has its own random numbers."""
        if team := self.context.team:
            torch.manual_seed(int(torch.randint(2**62, ())) + team.process_index)
        return torch.randint(len(self.pixels), (self.share,))

    def step(self, index: int) -> Mapping[str, float]:
        rows, team, device = self._own_rows(), self.context.team, self.context.device
        real = self.pixels[rows].to(device, non_blocking=True) / 127.5 - 1
        classes = self.classes[rows].to(device, non_blocking=True)
        *changes, for_r1 = self.ada.draw(4, real)
        losses, real_logits = self.learn(index, real, classes, changes)
        if real_logits is not None and index % _R1_INTERVAL == 0:
            losses["r1"] = self.r1_penalty(real, classes, for_r1)
            self.descend(self.d_optimiser, losses["r1"] * self.schedule.r1 / 2 * _R1_INTERVAL)
        self._average(index)

        values = self._shared(torch.stack(list(losses.values()))).tolist()
        if real_logits is not None:
            logits = real_logits.detach()
            self.ada.observe((team.gather(logits) if team else logits).cpu(), index)
        return dict(zip(losses, values, strict=True)) | {"p": float(self.ada.p)}

    def learn(
        self, index: int, real: Tensor, classes: Tensor, changes: Sequence[Changes]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        """Update the networks. Gives the losses, and the real images' logits if there are any."""
        self.discriminator.requires_grad_(False)
        fake = self._generate(classes)[0]
        losses = {"g_loss": softplus(-self.judge(fake, classes, changes[0])).mean()}
        self.descend(self.g_optimiser, losses["g_loss"])
        if index % _PATH_INTERVAL == 0:
            losses["path_length"] = self._path_penalty(classes[: max(1, len(real) // 2)])
            self.descend(self.g_optimiser, losses["path_length"] * _PATH_WEIGHT * _PATH_INTERVAL)

        self.discriminator.requires_grad_(True)
        with torch.no_grad():
            fake = self._generate(classes)[0]
        real_logits = self.judge(real, classes, changes[1])
        fake_logits = self.judge(fake, classes, changes[2])
        losses["d_loss"] = (softplus(fake_logits) + softplus(-real_logits)).mean()
        self.descend(self.d_optimiser, losses["d_loss"])
        return losses, real_logits

    def r1_penalty(self, real: Tensor, classes: Tensor, changes: Changes) -> Tensor:
        """The squared gradient of the logits at real images, through the augmentations."""
        real = real.detach().requires_grad_()
        logits = self.judge(real, classes, changes)
        (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        return gradient.square().sum((1, 2, 3)).mean()

    def _path_penalty(self, classes: Tensor) -> Tensor:
        """Asks that a step in w changes the image by the same amount everywhere."""
        images, ws = self._generate(classes)
        direction = torch.randn_like(images) / images.shape[-1]
        (gradient,) = torch.autograd.grad((images * direction).sum(), ws, create_graph=True)
        lengths = (gradient.square().sum(2).mean(1) + 1e-12).sqrt()
        self.path_mean.lerp_(self._shared(lengths.mean()), _PATH_DECAY)
        return (lengths - self.path_mean).square().mean()

    def _generate(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """Images and their styles (B, L, latent), with later layers often styled by a second z."""
        generator, count, layers = self.generator, len(classes), self.generator.n_styles
        z = torch.randn(2 * count, generator.shape.latent, device=classes.device)
        first, second = generator.mapping(z, classes.repeat(2))[:, None].chunk(2)
        generator.w_mean.lerp_(self._shared(first.mean((0, 1))), 1 - _W_DECAY)
        cut = int(torch.randint(1, layers, ())) if torch.rand(()) < _MIXING else layers
        ws = torch.cat([first.expand(-1, cut, -1), second.expand(-1, layers - cut, -1)], 1)
        with self.context.autocast():
            return generator.synthesise(ws, generator.noise(count)).float(), ws

    def judge(self, images: Tensor, classes: Tensor, changes: Changes) -> Tensor:
        images = changes(images)
        with self.context.autocast():
            logits: Tensor = self.discriminator(images, classes)
        return logits

    def descend(self, optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        if self.context.team:
            weights = optimiser.param_groups[0]["params"]
            gradients = [weight.grad for weight in weights if weight.grad is not None]
            means = self._shared(torch.cat([gradient.flatten() for gradient in gradients]))
            for own, mean in zip(
                gradients, means.split([g.numel() for g in gradients]), strict=True
            ):
                own.copy_(mean.view(own.shape))
        optimiser.step()

    def _shared(self, value: Tensor) -> Tensor:
        """The mean over the processes."""
        team = self.context.team
        return team.reduce(value.detach(), "mean") if team else value.detach()

    def _average(self, index: int) -> None:
        means, weights = list(self.product.parameters()), list(self.generator.parameters())
        get_ema_multi_avg_fn(self.schedule.average_decay(index))(means, weights, None)
        self.product.get_buffer("w_mean").copy_(self.generator.w_mean)


def _adam(network: nn.Module, lr: float, interval: int) -> torch.optim.Adam:
    # A lazy regulariser adds a step to every `interval`; the rate and decay make up for it.
    share = interval / (interval + 1)
    return torch.optim.Adam(network.parameters(), lr * share, (0.0, 0.99**share), fused=True)


class Guided(Adversarial):
    """At first the generator only redraws real images from their w. Then the discriminator joins,
    and half of each batch is drawn from new ws. There is no style mixing and no path penalty."""

    def __init__(
        self,
        shape: Shape,
        schedule: Schedule,
        images: Sequence[Path],
        classes: Sequence[int],
        context: Context,
    ) -> None:
        super().__init__(shape, schedule, images, classes, context)
        fitted = Mixture(shape.size, shape.latent, shape.n_classes)
        fitted.fit(self.pixels, classes)
        assert isinstance(self.generator.mapping, Mixture)
        self.mixture = self.generator.mapping
        for mixture in (self.mixture, self.product.get_submodule("mapping")):
            mixture.load_state_dict(fitted.state_dict())
        weights = self.generator.parameters()
        self.alone = torch.optim.Adam(weights, _ALONE_RATE, (0.9, 0.99), fused=True)
        self.parts = {**self.parts, "alone_optimiser": self.alone}

    def learn(
        self, index: int, real: Tensor, classes: Tensor, changes: Sequence[Changes]
    ) -> tuple[dict[str, Tensor], Tensor | None]:
        real = mirror_half(real)
        w = self.mixture.encode(real)
        if index < int(self.schedule.alone * self.schedule.steps):
            error = self._error(self._draw(w), real)
            self.descend(self.alone, error)
            return {"redrawing_loss": error}, None

        new = len(real) // 2
        z = torch.randn(new, self.mixture.n_inputs, device=w.device)
        fake = self._draw(torch.cat([self.mixture(z, classes[:new]), w[new:]]))
        shown = fake.detach().requires_grad_()
        fake_logits = self.judge(shown, classes, changes[0])
        real_logits = self.judge(real, classes, changes[1])
        losses = {"d_loss": (softplus(fake_logits) + softplus(-real_logits)).mean()}
        self.descend(self.d_optimiser, losses["d_loss"])

        # One pass through the discriminator serves both networks: at a logit l, the slope of the
        # generator's softplus(−l) is that of the discriminator's softplus(l) times −exp(−l).
        assert shown.grad is not None
        logits = fake_logits.detach().clamp(-_MOST_LOGIT, _MOST_LOGIT)
        slopes = shown.grad * -(-logits).exp().view(-1, 1, 1, 1)
        # The [1, 2, 1] filter. Without it, the generator answers with a chequered pattern.
        slopes = avg_pool2d(avg_pool2d(slopes, 2, stride=1, padding=1), 2, stride=1)
        error = self._error(fake[new:], real[new:])
        self.descend(self.g_optimiser, (fake * slopes).sum() + _REDRAWING_WEIGHT * error)
        return losses | {"g_loss": softplus(-logits).mean(), "redrawing_loss": error}, real_logits

    def _draw(self, w: Tensor) -> Tensor:
        with self.context.autocast():
            images: Tensor = self.generator(w, self.generator.noise(len(w)))
        return images.float()

    def _error(self, drawn: Tensor, real: Tensor) -> Tensor:
        """The absolute error of the pixels, and of the differences between neighbours."""
        error, weights = drawn - real, self.mixture.emphasis
        down, across = error.diff(dim=2) * weights[1:], error.diff(dim=3) * weights[:, 1:]
        return (error * weights).abs().mean() + down.abs().mean() + across.abs().mean()
