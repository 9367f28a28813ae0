"""StyleGAN2's layers in plain PyTorch. Shapes: B images, I and O channels, k kernel side."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, leaky_relu, linear

GAIN = math.sqrt(2)  # restores the variance that `rectify` takes away
_TAPS = torch.tensor([1.0, 3.0, 3.0, 1.0]) / 8
_FILTER = _TAPS[:, None] * _TAPS


class _Blur(torch.autograd.Function):
    """The [1, 3, 3, 1] filter on each channel. It is symmetric, so its gradient is another blur;
    saying so spares R1 and the path length the slow second derivative of a grouped convolution."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, padding: int) -> Tensor:
        ctx.padding = padding
        kernel = _FILTER.to(x).expand(x.shape[1], 1, 4, 4)
        with torch.autocast(x.device.type, enabled=False):
            return conv2d(x, kernel, padding=padding, groups=x.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return blur(gradient, 3 - ctx.padding), None


def blur(x: Tensor, padding: int) -> Tensor:
    blurred: Tensor = _Blur.apply(x, padding)
    return blurred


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
        self.scale, self.gain, self.k, self.down = gain / math.sqrt(inputs * k * k), gain, k, down

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight * self.scale, self.bias * self.gain
        if self.down:
            return conv2d(blur(x, 1 + self.k // 2), weight, bias, stride=2)
        return conv2d(x, weight, bias, padding=self.k // 2)


def modulated_conv(x: Tensor, weight: Tensor, styles: Tensor, up: bool, gain: float = 1) -> Tensor:
    """Convolve each image with weight (O, I, k, k) × its styles (B, I), at a norm of `gain`.

    Scaling the activations equals scaling the weights, and lets the batch share one convolution.
    """
    x = x * styles[:, :, None, None].to(x.dtype)
    if up:  # the 4 makes up for the zeros that the stride puts between pixels
        x = blur(conv_transpose2d(x, 4 * weight.transpose(0, 1), stride=2), 1)
    else:
        x = conv2d(x, weight, padding=weight.shape[-1] // 2)
    with torch.autocast(x.device.type, enabled=False):
        energy = styles.square() @ weight.square().sum((2, 3)).T  # (B, O)
    return x * (gain * (energy + 1e-8).rsqrt())[:, :, None, None].to(x.dtype)


class StyledConv(nn.Module):
    """Modulated and demodulated convolution, then noise, bias and activation."""

    def __init__(self, inputs: int, outputs: int, latent: int, size: int, up: bool) -> None:
        super().__init__()
        self.style = Dense(latent, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.size, self.up = size, up

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        x = modulated_conv(x, self.weight, self.style(w), self.up, GAIN)
        x.add_((noise * (GAIN * self.noise_strength)).to(x.dtype))
        return rectify(x.add_((GAIN * self.bias).to(x.dtype)))


class ToRgb(nn.Module):
    def __init__(self, inputs: int, latent: int) -> None:
        super().__init__()
        self.style = Dense(latent, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(3, inputs, 1, 1))
        self.bias = nn.Parameter(torch.zeros(3, 1, 1))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        """Modulated without demodulation. At 1 × 1, each image's own weights are the cheaper."""
        weights = self.weight.flatten(1).T * self.style(w)[:, :, None] / math.sqrt(x.shape[1])
        rgb: Tensor = x.flatten(2).mT @ weights  # (B, pixels, 3)
        return rgb.mT.view(-1, 3, *x.shape[2:]) + self.bias
