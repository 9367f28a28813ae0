"""Finds the pairs of vectors whose dot product is high.

The vectors hold small whole numbers, so every product is exact, and all machines agree.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_TILE = 1024
_FEW = 8192  # up to here, trying every pair costs no more than the trees do
_LEAF, _TREES = 128, 32


def close_pairs(vectors: Tensor, least: float, every_pair: bool = False) -> list[tuple[int, int]]:
    """The pairs of rows, the lower first, whose product is `least` or more."""
    few = every_pair or len(vectors) <= _FEW
    found = pairs_between(vectors, vectors, least) if few else _pairs_in_leaves(vectors, least)
    return sorted({(a, b) for pairs in found for a, b in pairs.tolist() if a < b})


def pairs_between(vectors: Tensor, others: Tensor, least: float) -> Iterator[Tensor]:
    """A row of `vectors` and a row of `others` whose product is `least` or more, as (pairs, 2),
    a few at a time."""
    for row in range(0, len(vectors), _TILE):
        rows = vectors[row : row + _TILE].float()
        for column in range(row if others is vectors else 0, len(others), _TILE):
            products = rows @ others[column : column + _TILE].float().T
            yield (products >= least).nonzero() + torch.tensor([row, column])


def _pairs_in_leaves(vectors: Tensor, least: float) -> Iterator[Tensor]:
    """A tree halves the vectors along random directions until each part is small, and only the
    vectors of one part are compared. Close vectors end in the same part of at least one tree."""
    depth = math.ceil(math.log2(len(vectors) / _LEAF))
    padded = math.ceil(len(vectors) / 2**depth) * 2**depth
    random = np.random.RandomState(0)  # the one generator that NumPy never changes
    for _ in range(_TREES):
        directions = torch.from_numpy(random.choice([-1, 1], (vectors.shape[1], depth))).float()
        along = torch.cat([rows.float() @ directions for rows in vectors.split(_TILE)])
        order = torch.arange(padded) % len(vectors)
        for level in range(depth):
            parts = order.view(2**level, -1)
            order = parts.gather(1, along[parts, level].argsort(dim=1, stable=True))
        for leaves in order.view(2**depth, -1).split(16):
            members = vectors[leaves].float()
            leaf, a, b = (members @ members.mT >= least).triu(1).nonzero().T
            yield torch.stack([leaves[leaf, a], leaves[leaf, b]], 1).sort(1).values
