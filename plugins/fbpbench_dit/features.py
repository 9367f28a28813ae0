"""A DiT as a feature extractor."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from fbpbench_dit.model import DiT


class Features(nn.Module):
    """Some blocks' tokens, averaged over each cell of a grid. The image gets no noise, so the
    features are deterministic; the timestep only conditions the blocks."""

    def __init__(self, dit: DiT, blocks: Sequence[int], timestep: int, grid: int) -> None:
        super().__init__()
        self.dit, self.blocks, self.timestep, self.grid = dit, blocks, timestep, grid

    def forward(self, images: Tensor) -> Tensor:
        h, c = self.dit.begin(images, torch.full((1,), self.timestep, device=images.device))
        pooled = []
        for number, block in enumerate(list(self.dit.blocks)[: max(self.blocks)], 1):
            h = block(h, c)  # (B, N, D)
            if number in self.blocks:
                maps = h.float().mT.unflatten(2, (self.dit.shape.grid, -1))  # (B, D, rows, cols)
                pooled.append(adaptive_avg_pool2d(maps, self.grid).flatten(1))
        return torch.cat(pooled, 1)
