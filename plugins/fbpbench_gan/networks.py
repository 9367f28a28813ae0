"""The conditional StyleGAN2 generator and discriminator. Shapes: B images, L styled layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pixel_unshuffle

from fbpbench_gan.layers import GAIN, Conv, Dense, StyledConv, ToRgb, activate, rectify, unit_moment
from fbpbench_gan.mixture import Mixture


@dataclass(frozen=True)
class Shape:
    size: int
    channel_base: int
    channel_max: int
    latent: int
    mapping_depth: int
    n_classes: int
    class_gain: float = 1
    patch: int = 1
    guided: bool = False

    @property
    def resolutions(self) -> list[int]:
        """Of the layers. With patches, the last is smaller than the image."""
        return [2**power for power in range(2, (self.size // self.patch).bit_length())]

    def channels(self, resolution: int) -> int:
        return min(self.channel_base // resolution, self.channel_max)


class Mapping(nn.Module):
    """From z and a class to w."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding, self.gain = nn.Embedding(shape.n_classes, shape.latent), shape.class_gain
        self.n_inputs = shape.latent
        widths = [2 * shape.latent] + [shape.latent] * shape.mapping_depth
        self.layers = nn.ModuleList(Dense(a, b, rate=0.01) for a, b in pairwise(widths))

    def forward(self, z: Tensor, classes: Tensor) -> Tensor:
        x = torch.cat([unit_moment(z), self.gain * unit_moment(self.embedding(classes))], 1)
        for layer in self.layers:
            x = activate(layer(x))
        return x


class Generator(nn.Module):
    """A skip generator: each resolution adds its own RGB image to the enlarged sum so far."""

    w_mean: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.mapping: Mapping | Mixture = (
            Mixture(shape.size, shape.latent, shape.n_classes) if shape.guided else Mapping(shape)
        )
        self.register_buffer("w_mean", torch.zeros(shape.latent))
        width = shape.channels(4)
        self.start = nn.Parameter(torch.randn(width, 4, 4))
        convs = [StyledConv(width, width, shape.latent, 4, up=False)]
        for size in shape.resolutions[1:]:
            before, width = width, shape.channels(size)
            convs.append(StyledConv(before, width, shape.latent, size, up=True))
            convs.append(StyledConv(width, width, shape.latent, size, up=False))
        self.convs, self.noise_sizes = nn.ModuleList(convs), [conv.size for conv in convs]
        # A guided generator starts near grey, so that its first errors are those of the images.
        gain, last = 0.1 if shape.guided else 1, shape.resolutions[-1]
        self.rgbs = nn.ModuleList(
            ToRgb(shape.channels(size), shape.latent, shape.patch if size == last else 1, gain)
            for size in shape.resolutions
        )
        self.n_styles = len(convs) + 1

    def noise(self, count: int, random: torch.Generator | None = None) -> list[Tensor]:
        shapes, device = ((count, 1, n, n) for n in self.noise_sizes), self.start.device
        source = random.device if random else device
        return [torch.randn(shape, generator=random, device=source).to(device) for shape in shapes]

    def synthesise(self, ws: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """ws (B, L, latent) to images (B, 3, size, size), in about −1..1."""
        x = self.start.expand(len(ws), -1, -1, -1).contiguous(memory_format=torch.channels_last)
        image: Tensor | None = None
        for index, conv in enumerate(self.convs):
            x = conv(x, ws[:, index], noise[index])
            if index % 2 == 0:
                rgb = self.rgbs[index // 2](x, ws[:, index + 1])
                if image is not None:  # doubling bilinearly is the [1, 3, 3, 1] filter
                    rgb = rgb + interpolate(image, rgb.shape[2:], mode="bilinear")
                image = rgb
        assert image is not None
        return image

    def forward(self, w: Tensor, noise: Sequence[Tensor]) -> Tensor:
        """Images from one w (B, latent) for every layer."""
        return self.synthesise(w[:, None].expand(-1, self.n_styles, -1), noise)

    def draw_w(self, classes: Tensor, random: torch.Generator) -> Tensor:
        z = torch.randn(len(classes), self.mapping.n_inputs, generator=random)
        w: Tensor = self.mapping(z.to(self.start.device), classes.to(self.start.device))
        return w

    @torch.no_grad()
    def sample(self, classes: Tensor, random: torch.Generator, truncation: float = 1) -> Tensor:
        """uint8 images. A truncation under 1 trades variety for quality."""
        w = self.w_mean.lerp(self.draw_w(classes, random), truncation)
        return as_pixels(self(w, self.noise(len(w), random)))


def as_pixels(images: Tensor) -> Tensor:
    return ((images.detach() + 1) * 127.5).round().clamp(0, 255).byte().cpu()


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # The two branches' gains are each divided by √2, so that their sum keeps the variance.
        self.first = Conv(inputs, inputs, 3, GAIN)
        self.second = Conv(inputs, outputs, 3, 1, down=True)
        self.skip = Conv(inputs, outputs, 1, 1 / GAIN, down=True)

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.skip(x)
        return total.add_(rectify(self.second(rectify(self.first(x)))))


def minibatch_deviation(x: Tensor, group: int = 4) -> Tensor:
    """Adds a channel with the spread within each group of images, which exposes mode collapse."""
    group = math.gcd(group, len(x))
    spread = (x.float().unflatten(0, (group, -1)).var(0, correction=0) + 1e-8).sqrt()
    channel = spread.mean((1, 2, 3)).repeat(group).view(-1, 1, 1, 1).expand(-1, 1, *x.shape[2:])
    return torch.cat([x, channel.to(x.dtype)], 1)


class Discriminator(nn.Module):
    """Residual, and conditioned by projection onto an embedding of the class."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        widths = [shape.channels(size) for size in reversed(shape.resolutions)]
        self.from_rgb = Conv(3 * shape.patch**2, widths[0], 1, GAIN)
        self.patch = shape.patch
        self.blocks = nn.Sequential(*(_Residual(a, b) for a, b in pairwise(widths)))
        width = widths[-1]
        self.last = Conv(width + 1, width, 3, GAIN)
        self.hidden, self.out = Dense(16 * width, width), Dense(width, 1)
        # Zero at first, so that a rare class starts from what all classes have taught.
        self.embedding = nn.Embedding.from_pretrained(torch.zeros(shape.n_classes, width), False)

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        """Logits (B,), high for real."""
        x = pixel_unshuffle(images, self.patch)
        x = rectify(self.from_rgb(x.contiguous(memory_format=torch.channels_last)))
        x = rectify(self.last(minibatch_deviation(self.blocks(x))))
        x = activate(self.hidden(x.flatten(1)))
        projection = (x * self.embedding(classes)).sum(1) / math.sqrt(x.shape[1])
        logits: Tensor = self.out(x)[:, 0] + projection
        return logits
