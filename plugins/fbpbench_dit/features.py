"""A DiT as a feature extractor."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from fbpbench_dit.model import DiT


class Features(nn.Module):
    """One block's tokens, averaged over each cell of a grid. The image gets no noise, so the
    features are deterministic; the timestep only conditions the blocks."""

    def __init__(self, dit: DiT, block: int, timestep: int, grid: int) -> None:
        super().__init__()
        self.dit, self.block, self.timestep, self.grid = dit, block, timestep, grid

    def forward(self, images: Tensor) -> Tensor:
        t = torch.full((1,), self.timestep, device=images.device)
        tokens, _ = self.dit.encode(images, t, self.block)  # (B, N, D)
        maps = tokens.float().mT.unflatten(2, (self.dit.shape.grid, -1))  # (B, D, rows, cols)
        return adaptive_avg_pool2d(maps, self.grid).flatten(1)
