"""The Diffusion Transformer of Diff-FBP's Algorithm 1. It has no classes and no VAE.

A latent is what gets the noise: the image itself, or a map of its patches' principal components.
Shapes: B images, C channels, N patches, D width, P patch side.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    embedding,
    interpolate,
    layer_norm,
    scaled_dot_product_attention,
    silu,
)

_FREQUENCIES = 256
_LEAST_VARIANCE = 1e-6  # below that of rounding to 8 bits; a grey corpus has none in its colours


@dataclass(frozen=True)
class Shape:
    size: int
    patch: int
    depth: int
    width: int
    heads: int
    components: int | None = None
    scales: tuple[float, ...] = (1.0,)

    @property
    def grids(self) -> list[int]:
        """How many patches a side each scale has, from the most to the fewest."""
        whole = self.size // self.patch
        return sorted({max(1, round(whole * scale)) for scale in self.scales}, reverse=True)

    @property
    def channels(self) -> int:
        """Those of a latent."""
        return self.components or 3

    @property
    def latent_patch(self) -> int:
        """The side of a patch in a latent."""
        return 1 if self.components else self.patch

    def first_place(self, grid: int) -> int:
        """Patches are numbered row by row, and one scale after another."""
        return sum(other**2 for other in self.grids if other > grid)

    def resized(self, images: Tensor, grid: int) -> Tensor:
        side = grid * self.patch
        if side == images.shape[3]:
            return images
        smaller: Tensor = interpolate(images, (side, side), mode="bicubic", antialias=True)
        return smaller


def patchify(images: Tensor, patch: int) -> Tensor:
    """(B, C, H, W) to (B, N, P·P·C)."""
    grid = images.shape[-1] // patch
    cells = images.reshape(*images.shape[:2], grid, patch, grid, patch)
    return cells.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)


def unpatchify(tokens: Tensor, patch: int) -> Tensor:
    """(B, N, P·P·C) to (B, C, H, W)."""
    grid = math.isqrt(tokens.shape[1])
    cells = tokens.unflatten(2, (patch, patch, -1)).unflatten(1, (grid, grid))
    return cells.permute(0, 5, 1, 3, 2, 4).flatten(4).flatten(2, 3)  # type: ignore[no-any-return]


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


class Components(nn.Module):
    """The leading principal components of patches, after l-DAE (arXiv:2401.14404). Until they are
    fitted, they are random directions."""

    mean: Tensor
    basis: Tensor
    gains: Tensor

    def __init__(self, patch: int, count: int) -> None:
        super().__init__()
        self.patch, values = patch, 3 * patch**2
        self.register_buffer("mean", torch.zeros(values))
        self.register_buffer("basis", nn.init.orthogonal_(torch.empty(values, count)))
        self.register_buffer("gains", torch.ones(count))

    def fit(self, patches: Tensor) -> None:
        """Each component of the patches (N, P·P·3) is divided by the fourth root of its variance,
        so that the noise does not drown the fine ones. Together they keep the total variance."""
        count, patches = len(self.gains), patches.double()
        variances, vectors = torch.linalg.eigh(patches.T.cov(correction=0))
        variances = variances.flip(0).clamp(min=_LEAST_VARIANCE)
        basis = vectors.flip(1)[:, :count]
        largest = basis.take_along_dim(basis.abs().argmax(0, keepdim=True), 0)
        spreads = variances[:count].sqrt()
        self.mean.copy_(patches.mean(0))
        self.basis.copy_(basis * largest.sign())  # libraries differ in the signs that they give
        self.gains.copy_((variances.sum() / spreads.sum() / spreads).sqrt())

    def forward(self, images: Tensor) -> Tensor:
        return unpatchify((patchify(images, self.patch) - self.mean) @ self.basis * self.gains, 1)

    def images(self, latents: Tensor) -> Tensor:
        return unpatchify(patchify(latents, 1) / self.gains @ self.basis.T + self.mean, self.patch)


def _first_positions(shape: Shape) -> Tensor:
    """Sinusoids of row and column (N, D). The scales lie along a diagonal, so that they differ."""
    found, corner = [], 0
    for grid in shape.grids:
        place = torch.arange(grid**2)
        axes = corner + place // grid, corner + place % grid
        found.append(torch.cat([sinusoids(at, shape.width // 2) for at in axes], 1))
        corner += grid
    return torch.cat(found)


class DiT(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        values, width = shape.channels * shape.latent_patch**2, shape.width
        self.components = Components(shape.patch, shape.components) if shape.components else None
        self.embed = _linear(values, width)
        # Learnable, but started as sinusoids: short runs cannot learn them anew.
        self.positions = nn.Parameter(_first_positions(shape))
        self.time = nn.Sequential(
            nn.Linear(_FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width)
        )
        self.blocks = nn.ModuleList(Block(width, shape.heads) for _ in range(shape.depth))
        self.modulation = _zero_linear(width, 2 * width)
        self.out = _zero_linear(width, values)

    def latents(self, images: Tensor) -> Tensor:
        return images if self.components is None else self.components(images)

    def images(self, latents: Tensor) -> Tensor:
        return latents if self.components is None else self.components.images(latents)

    def begin(
        self, latents: Tensor, t: Tensor, places: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The first block's tokens (B, N, D), and the conditioning (B, 1, D). If the latents are
        windows cut from larger ones, `places` (B, N) numbers their patches there."""
        c = self.time(sinusoids(t, _FREQUENCIES))[:, None]  # Eq. 4
        tokens = patchify(latents, self.shape.latent_patch)
        if places is None:
            first = self.shape.first_place(math.isqrt(tokens.shape[1]))
            positions = self.positions[first : first + tokens.shape[1]]
        else:
            positions = embedding(places, self.positions)
        return self.embed(tokens) + positions, c  # Eq. 3

    def forward(self, latents: Tensor, t: Tensor, places: Tensor | None = None) -> Tensor:
        """The predicted noise, in the latents' shape."""
        h, c = self.begin(latents, t, places)
        for block in self.blocks:
            h = block(h, c)
        shift, scale = self.modulation(silu(c)).chunk(2, 2)
        return unpatchify(self.out(ada_ln(h, shift, scale)), self.shape.latent_patch)
