"""A head that learns where to look. Shapes: B images, T tokens, D width, Q queries, V values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fbpbench.api import Preset, Scale, ShapedHead, Shapes, Task, Tune, option, split_features
from fbpbench_heads.neural import Classifier


class Pool(nn.Module):
    """Multi-head attention from learnt queries to one part's tokens. The tokens are pooled before
    they are projected, which gives the same values for a T-th of the work."""

    def __init__(self, shape: tuple[int, ...], queries: int, values: int) -> None:
        super().__init__()
        count, width = _tokens(torch.empty(1, *shape)).shape[1:]
        self.queries = nn.Parameter(torch.zeros(queries, width))
        self.places = nn.Parameter(torch.zeros(queries, count))
        self.norm = nn.BatchNorm1d(queries * width, affine=False)
        self.values = nn.Parameter(torch.randn(queries, width, values) / width**0.5 / 2)

    def forward(self, part: Tensor) -> Tensor:
        tokens = _tokens(part)
        # Dividing the weights by each token's RMS spares a normalised copy of the tokens.
        rms = tokens.norm(dim=2)[:, None] / tokens.shape[2] ** 0.5 + 1e-6  # (B, 1, T)
        weights = ((tokens @ self.queries.T).mT / rms + self.places).softmax(2)  # (B, Q, T)
        pooled = self.norm(((weights / rms) @ tokens).flatten(1)).unflatten(1, self.queries.shape)
        return torch.einsum("bqd,qdv->bqv", pooled, self.values).flatten(1)


class Pools(nn.Module):
    """Each part has its own queries."""

    def __init__(self, shapes: Shapes, queries: int, values: int) -> None:
        super().__init__()
        self.shapes = dict(shapes)
        self.pools = nn.ModuleList(Pool(shape, queries, values) for shape in shapes.values())

    def forward(self, features: Tensor) -> Tensor:
        parts = split_features(features, self.shapes).values()
        return torch.cat([pool(part) for pool, part in zip(self.pools, parts, strict=True)], 1)


def _tokens(part: Tensor) -> Tensor:
    """(B, T, D). Each place of a feature map is a token, and a vector is a single one."""
    if part.dim() == 4:
        return part.flatten(2).mT
    return part if part.dim() == 3 else part[:, None]


@dataclass(frozen=True)
class Attention(ShapedHead, Classifier):
    queries: int = option(8, "How many queries attend to each part.", least=1, most=256)
    values: int = option(64, "The width of what each query reads.", least=1, most=4096)
    dropout: float = option(0.3, "The dropout rate of what they read.", least=0, most=0.95)

    def shaped_module(self, shapes: Shapes, task: Task, scale: Scale) -> nn.Module:
        output = self.output(len(shapes) * self.queries * self.values, task, scale)
        pools = Pools(shapes, self.queries, self.values)
        return nn.Sequential(pools, nn.GELU(), nn.Dropout(self.dropout), output)

    def recipe(self, preset: Preset, tune: Tune) -> Mapping[str, Any]:
        if tune == "full":
            return {"scale_inputs": False}
        # An epoch reads every token from the disk, so there are few.
        short = {"epochs": 6, "patience": None, "schedule": "cosine", "batch_size": 32}
        return short | {"scale_inputs": False, "average": False}
