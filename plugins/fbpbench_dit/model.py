"""The Diffusion Transformer of Diff-FBP's Algorithm 1. It works on pixels, with no classes.

Shapes: B images, N patches, D width, P patch side.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, layer_norm, scaled_dot_product_attention, silu

_FREQUENCIES = 256


@dataclass(frozen=True)
class Shape:
    size: int
    patch: int
    depth: int
    width: int
    heads: int

    @property
    def grid(self) -> int:
        return self.size // self.patch


def patchify(images: Tensor, patch: int) -> Tensor:
    """(B, 3, H, W) to (B, N, P·P·3)."""
    grid = images.shape[-1] // patch
    cells = images.reshape(len(images), 3, grid, patch, grid, patch)
    return cells.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


def unpatchify(tokens: Tensor, patch: int) -> Tensor:
    """(B, N, P·P·3) to (B, 3, H, W)."""
    grid = math.isqrt(tokens.shape[1])
    cells = tokens.reshape(len(tokens), grid, grid, patch, patch, 3)
    return cells.permute(0, 5, 1, 3, 2, 4).reshape(len(tokens), 3, grid * patch, grid * patch)


def sinusoids(positions: Tensor, features: int) -> Tensor:
    """(B,) to (B, features), with wavelengths from 2π to about 10,000 · 2π."""
    half = features // 2
    angles = positions[:, None] * 10_000 ** -(torch.arange(half, device=positions.device) / half)
    return torch.cat([angles.sin(), angles.cos()], 1)


def ada_ln(h: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Eq. 6, with γ = 1 + scale so that a zero scale passes the signal on."""
    return torch.addcmul(shift, layer_norm(h, h.shape[-1:], eps=1e-6), 1 + scale.float())


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = _zero_linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    return layer


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = _linear(width, 3 * width), _linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        q, k, v = self.qkv(h).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if q.requires_grad and q.is_cpu and q.dtype == torch.bfloat16:
            # Here the fused kernel's backward pass is slower than the plain formula's.
            mixed = (q / math.sqrt(q.shape[3]) @ k.mT).softmax(3) @ v
        else:
            mixed = scaled_dot_product_attention(q, k, v)
        output: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return output


class Block(nn.Module):
    """adaLN-Zero: the gates start at zero, so a new block is the identity."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = Attention(width, heads)
        self.mlp = nn.Sequential(_linear(width, 4 * width), nn.GELU(), _linear(4 * width, width))
        self.modulation = _zero_linear(width, 6 * width)

    def forward(self, h: Tensor, c: Tensor) -> Tensor:
        """h (B, N, D), c (B, 1, D)."""
        return self.with_activations(h, c)[0]

    def with_activations(self, h: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        """The new tokens, and the values (B, N, 4D) inside the MLP, after its GELU."""
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(silu(c)).chunk(6, 2)  # Eq. 5
        h = h.addcmul(gate1, self.attention(ada_ln(h, shift1, scale1)))  # Eq. 7
        widen, gelu, narrow = self.mlp
        activations = gelu(widen(ada_ln(h, shift2, scale2)))
        return h.addcmul(gate2, narrow(activations)), activations  # Eq. 8


class DiT(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        values, width = 3 * shape.patch**2, shape.width
        self.embed = _linear(values, width)
        # Learnable, but started as sinusoids of row and column: short runs cannot learn them anew.
        place = torch.arange(shape.grid**2)
        axes = place // shape.grid, place % shape.grid
        self.positions = nn.Parameter(torch.cat([sinusoids(at, width // 2) for at in axes], 1))
        self.time = nn.Sequential(
            nn.Linear(_FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.blocks = nn.ModuleList(Block(width, shape.heads) for _ in range(shape.depth))
        self.modulation = _zero_linear(width, 2 * width)
        self.out = _zero_linear(width, values)

    def begin(
        self, images: Tensor, t: Tensor, places: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The first block's tokens (B, N, D), and the conditioning (B, 1, D). If the images are
        windows cut from larger ones, `places` (B, N) numbers their patches there."""
        c = self.time(sinusoids(t, _FREQUENCIES))[:, None]  # Eq. 4
        positions = self.positions if places is None else embedding(places, self.positions)
        h = self.embed(patchify(images, self.shape.patch)) + positions  # Eq. 3
        return h, c

    def forward(self, images: Tensor, t: Tensor, places: Tensor | None = None) -> Tensor:
        """The predicted noise (B, 3, H, W)."""
        h, c = self.begin(images, t, places)
        for block in self.blocks:
            h = block(h, c)
        shift, scale = self.modulation(silu(c)).chunk(2, 2)
        return unpatchify(self.out(ada_ln(h, shift, scale)), self.shape.patch)
