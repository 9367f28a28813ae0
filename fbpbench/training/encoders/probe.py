"""Probes a backbone with two fixed images of noise. If their features change, the backbone has."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import Encoder
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.storage.provenance.behaviour import sketch
from fbpbench.storage.provenance.stamp import alike
from fbpbench.storage.tensors import state_digest
from fbpbench.training.outputs import checked
from fbpbench.training.samples.inputs import made_up


@dataclass(frozen=True)
class Identity:
    weights: str
    """A hash of the backbone's weights."""
    sketch: list[float]
    """Of the probe's features."""
    width: int
    """How many features it gives."""


@torch.no_grad()
def probe(encoder: Encoder, name: str, training: bool = False) -> Tensor:
    """The features of the two images, computed on the CPU in float32 so that machines agree."""
    size, who = encoder.preprocess.size, f"The backbone {name!r}"
    # A lazy layer draws its weights at its first input, and must draw the same ones every time.
    with blaming(who), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        pixels = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0))
        batch = decoding.normalise(pixels, encoder.preprocess)
        output = encoder.module.train(training).cpu()(batch, **made_up(encoder.inputs))
    return checked(output, (2, None), who)


def identify(encoder: Encoder, name: str) -> Identity:
    features = probe(encoder, name)
    return Identity(state_digest(encoder.module.state_dict()), sketch(features), features.shape[1])


def close(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors differ by no more than rounding."""
    return first.shape == second.shape and alike(
        first.flatten().tolist(), second.flatten().tolist()
    )
