"""StyleGAN2's layers in plain PyTorch. Shapes: B images, I and O channels, k kernel side."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, leaky_relu, linear, pixel_shuffle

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
        self.scale, self.gain, self.k = gain / math.sqrt(inputs * k * k), gain, k
        self.blur = Blur(1 + k // 2) if down else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight * self.scale, self.bias * self.gain
        if self.blur:
            return conv2d(self.blur(x), weight, bias, stride=2)
        return conv2d(x, weight, bias, padding=self.k // 2)


def modulated_conv(
    x: Tensor, weight: Tensor, styles: Tensor, up: Blur | None = None, gain: float = 1
) -> Tensor:
    """Convolve each image with weight (O, I, k, k) × its styles (B, I), at a norm of `gain`.

    Scaling the activations equals scaling the weights, and lets the batch share one convolution.
    With `up`, the resolution is doubled and that filter smooths the result.
    """
    x = _scale_channels(x, styles)
    if up:  # the 4 makes up for the zeros that the stride puts between pixels
        x = up(conv_transpose2d(x, 4 * weight.transpose(0, 1), stride=2))
    else:
        x = conv2d(x, weight, padding=weight.shape[-1] // 2)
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
