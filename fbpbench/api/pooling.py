"""Averages a backbone's feature maps over a grid, on any device."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def grid_means(maps: Tensor, cells: int) -> Tensor:
    """(N, C, H, W) to (N, C, cells, cells), as torch's adaptive pooling does. On MPS that needs
    sizes that the cells divide, so others take the way through the CPU."""
    from torch.nn.functional import adaptive_avg_pool2d

    if maps.device.type not in ("cpu", "cuda") and any(side % cells for side in maps.shape[2:]):
        return adaptive_avg_pool2d(maps.cpu(), cells).to(maps.device)
    return adaptive_avg_pool2d(maps, cells)
