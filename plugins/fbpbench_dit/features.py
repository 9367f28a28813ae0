"""A DiT as a feature extractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from fbpbench.api import grid_means
from fbpbench_dit.model import Block, DiT

Layer = Literal["tokens", "mlp"]


@dataclass(frozen=True)
class ReadOut:
    """The backbone's options of the same names."""

    blocks: Sequence[int]
    timestep: int
    grid: int
    layer: Layer
    centre: float
    mirror: bool


class Features(nn.Module):
    """Some blocks' values, at each scale, averaged over each cell of a grid. The image gets no
    noise, so the features are deterministic; the timestep only conditions the blocks."""

    def __init__(self, dit: DiT, read: ReadOut) -> None:
        super().__init__()
        self.dit, self.read = dit, read

    def forward(self, images: Tensor) -> Tensor:
        maps = self._maps(images)
        if self.read.mirror:  # the right half would repeat the left half's cells
            both = zip(maps, self._maps(images.flip(3)), strict=True)
            maps = [((a + b) / 2)[..., : (a.shape[3] + 1) // 2] for a, b in both]
        if self.read.layer == "mlp":  # the root tames rare, large values; GELU stays above −0.17
            maps = [(values + 0.18).sqrt() for values in maps]
        return torch.cat([values.flatten(1) for values in maps], 1)

    def _maps(self, images: Tensor) -> list[Tensor]:
        """For each scale, and each block that is read, (B, D, cells, cells)."""
        return [maps for grid in self.dit.shape.grids for maps in self._at_scale(images, grid)]

    def _at_scale(self, images: Tensor, patches: int) -> list[Tensor]:
        read, latents = self.read, self.dit.latents(self.dit.shape.resized(images, patches))
        h, c = self.dit.begin(latents, torch.full((1,), read.timestep, device=images.device))
        border = int(patches * (1 - read.centre) / 2)
        inner, side = slice(border, patches - border), patches - 2 * border
        h = h.unflatten(1, (patches, patches))[:, inner, inner].flatten(1, 2)
        found = []
        for number, block in enumerate(list(self.dit.blocks)[: max(read.blocks)], 1):
            assert isinstance(block, Block)
            h, activations = block.with_activations(h, c)  # (B, N, D), (B, N, 4D)
            if number in read.blocks:
                values = activations if read.layer == "mlp" else h
                maps = values.float().mT.unflatten(2, (side, side))
                found.append(grid_means(maps, min(read.grid, side)))
        return found
