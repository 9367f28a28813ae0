"""The conditional StyleGAN2 in plain PyTorch: its layers, generator and discriminator.

Shapes: B images, I and O channels, k kernel side, L styled layers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    conv2d,
    conv_transpose2d,
    interpolate,
    leaky_relu,
    linear,
    pixel_shuffle,
    pixel_unshuffle,
)

from fbpbench_gan.mixture import Mixture

GAIN = math.sqrt(2)  # restores the variance that `rectify` takes away


class _Filter(torch.autograd.Function):
    """A symmetric 4 × 4 filter on each channel. Its gradient is the same filter again;
    saying so spares R1 and the path length the slow second derivative of a grouped convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Tensor, padding: int) -> Tensor:
        ctx.kernel, ctx.padding = kernel, padding
        kernel = kernel.to(x.dtype).expand(x.shape[1], 1, 4, 4)
        with torch.autocast(x.device.type, enabled=False):
            return conv2d(x, kernel, padding=padding, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Filter.apply(gradient, ctx.kernel, 3 - ctx.padding), None, None


class _InputGradient(torch.autograd.Function):
    """Gives the output y of a convolution its gradient towards the input x, as an ordinary
    convolution. torch's own has a derivative whose kernel is as large as the image, which R1 and
    the path length would need at every layer."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, weight: Tensor, *geometry: Any) -> Tensor:
        ctx.mark_dirty(y)
        ctx.save_for_backward(weight)
        ctx.side, ctx.geometry = x.shape[3], geometry
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, (stride, padding, transposed) = ctx.saved_tensors[0].to(gradient), ctx.geometry
        if transposed:
            towards_x = conv2d(gradient, weight, None, stride, padding)
        else:
            left_over = (ctx.side + 2 * padding - weight.shape[3]) % stride
            towards_x = conv_transpose2d(gradient, weight, None, stride, padding, left_over)
        return gradient, towards_x, None, None, None, None


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int = 1, transposed: bool = False
) -> Tensor:
    """Of square images. With a stride of 1, they are padded so that they keep their size."""
    padding = weight.shape[3] // 2 if stride == 1 else 0
    y: Tensor = (conv_transpose2d if transposed else conv2d)(
        x.detach(), weight, bias, stride, padding
    )
    return _InputGradient.apply(y, x, weight, stride, padding, transposed) if x.requires_grad else y


class Blur(nn.Module):
    """The [1, 3, 3, 1] filter. The kernel moves with the network, but is not saved with it."""

    kernel: Tensor

    def __init__(self, padding: int) -> None:
        super().__init__()
        taps = torch.tensor([1.0, 3.0, 3.0, 1.0], device="cpu") / 8
        self.register_buffer("kernel", taps.outer(taps), persistent=False)
        self.padding = padding

    def forward(self, x: Tensor) -> Tensor:
        blurred: Tensor = _Filter.apply(x, self.kernel, self.padding)
        return blurred


def _as_rows(x: Tensor) -> Tensor:
    """(B, C, H, W) as (B, H, W·C). A CPU vectorises a broadcast only along a long last axis, and
    a narrow network's channels are too few."""
    return x.permute(0, 2, 3, 1).flatten(2)


def _as_images(rows: Tensor) -> Tensor:
    return rows.view(*rows.shape[:2], rows.shape[1], -1).permute(0, 3, 1, 2)


def _scale_channels(x: Tensor, scales: Tensor) -> Tensor:
    """Square images (B, C, H, W) times scales (B, C)."""
    return _as_images(_as_rows(x) * scales.to(x.dtype).repeat(1, x.shape[3])[:, None])


def rectify(x: Tensor) -> Tensor:
    """In place. Layers on images put its gain into their weights, which saves a pass over x."""
    return leaky_relu(x, 0.2, inplace=True)


def activate(x: Tensor) -> Tensor:
    return rectify(x * GAIN)


def unit_moment(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


class Dense(nn.Module):
    """Equalised learning rate: the weights are scaled when used, not when drawn."""

    def __init__(self, inputs: int, outputs: int, bias: float = 0, rate: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full((outputs,), bias / rate))
        self.gain, self.rate = rate / math.sqrt(inputs), rate

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return linear(x.float(), self.weight * self.gain, self.bias * self.rate)


class Conv(nn.Module):
    """A convolution with an equalised learning rate, which can halve the resolution."""

    def __init__(self, inputs: int, outputs: int, k: int, gain: float, down: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, k, k))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.scale, self.gain = gain / math.sqrt(inputs * k * k), gain
        self.blur = Blur(1 + k // 2) if down else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight * self.scale, self.bias * self.gain
        if self.blur:
            return convolve(self.blur(x), weight, bias, stride=2)
        return convolve(x, weight, bias)


def modulated_conv(
    x: Tensor, weight: Tensor, styles: Tensor, up: Blur | None = None, gain: float = 1
) -> Tensor:
    """Convolve each image with weight (O, I, k, k) × its styles (B, I), at a norm of `gain`.

    Scaling the activations equals scaling the weights, and lets the batch share one convolution.
    With `up`, the resolution is doubled and that filter smooths the result.
    """
    x = _scale_channels(x, styles)
    if up:  # the 4 makes up for the zeros that the stride puts between pixels
        x = up(convolve(x, 4 * weight.transpose(0, 1), None, stride=2, transposed=True))
    else:
        x = convolve(x, weight, None)
    with torch.autocast(x.device.type, enabled=False):
        energy = styles.square() @ weight.square().sum((2, 3)).T  # (B, O)
    return _scale_channels(x, gain * (energy + 1e-8).rsqrt())


class StyledConv(nn.Module):
    """Modulated and demodulated convolution, then noise, bias and activation."""

    def __init__(self, inputs: int, outputs: int, latent: int, size: int, up: bool) -> None:
        super().__init__()
        self.style = Dense(latent, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.size, self.up = size, Blur(1) if up else None

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        x = modulated_conv(x, self.weight, self.style(w), self.up, GAIN)
        noise = (noise[:, 0] * (GAIN * self.noise_strength)).to(x.dtype)
        rows = _as_rows(x) + noise[..., None].expand(-1, -1, -1, x.shape[1]).flatten(2)
        bias = (GAIN * self.bias).to(x.dtype).flatten().repeat(self.size)
        return _as_images(rectify(rows.add_(bias)))


class ToRgb(nn.Module):
    """Each place gives a square of `patch` × `patch` pixels, which are equal at first."""

    def __init__(self, inputs: int, latent: int, patch: int = 1, gain: float = 1) -> None:
        super().__init__()
        self.style = Dense(latent, inputs, bias=1)
        weight = gain * torch.randn(3, inputs, 1, 1)
        self.weight = nn.Parameter(weight.repeat_interleave(patch**2, 0))
        self.bias = nn.Parameter(torch.zeros(3, 1, 1))
        self.patch = patch

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        """Modulated without demodulation. At 1 × 1, each image's own weights are the cheaper."""
        weights = self.weight.flatten(1).T * self.style(w)[:, :, None] / math.sqrt(x.shape[1])
        rgb: Tensor = weights.mT @ x.flatten(2)  # (B, 3·patch², places)
        return pixel_shuffle(rgb.unflatten(2, x.shape[2:]), self.patch) + self.bias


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
