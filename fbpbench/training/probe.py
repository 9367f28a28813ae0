"""A backbone's answer to fixed images: a cheap way to see that its code or weights changed."""

import torch
from torch import Tensor

from fbpbench.api import Encoder
from fbpbench.data import images
from fbpbench.errors import blaming
from fbpbench.training.outputs import checked


@torch.no_grad()
def probe(encoder: Encoder, name: str) -> Tensor:
    """The features of two images of noise. On the CPU and in float32, so machines agree."""
    size, who = encoder.preprocess.size, f"The backbone {name!r}"
    pixels = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0))
    with blaming(who):
        output = encoder.module.eval().cpu()(images.normalise(pixels, encoder.preprocess))
    return checked(output, (2, None), who)


def sketch(answer: Tensor) -> list[float]:
    """Eight random projections, which keep relative distances well enough to compare answers."""
    directions = torch.rand(8, answer.numel(), generator=torch.Generator().manual_seed(0)) - 0.5
    return [float(f"{x:.7g}") for x in directions.double() @ answer.double().flatten()]
