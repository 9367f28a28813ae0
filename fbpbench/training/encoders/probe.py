"""Probes a backbone with two fixed images of noise. If their features change, the backbone has."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fbpbench.api import Encoder
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.storage.provenance.behaviour import sketch
from fbpbench.storage.provenance.stamp import alike
from fbpbench.storage.tensors import state_digest
from fbpbench.training.encoders.parts import Parts, noting_parts
from fbpbench.training.outputs import checked
from fbpbench.training.samples.inputs import made_up


@dataclass(frozen=True)
class Identity:
    weights: str
    """A hash of the backbone's weights."""
    sketch: list[float]
    """Of the probe's features."""
    parts: Parts

    @property
    def width(self) -> int:
        """How many features it gives."""
        return sum(math.prod(shape) for _, shape in self.parts)


@torch.no_grad()
def probe(encoder: Encoder, name: str, training: bool = False) -> Tensor:
    """The features of the two images, computed on the CPU in float32 so that machines agree."""
    who = f"The backbone {name!r}"
    # A lazy layer draws its weights at its first input, and must draw the same ones every time.
    with blaming(who), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        encoder.module.train(training).cpu()
        output = on_noise(encoder)
    return checked(output, (2, None), who)


def on_noise(encoder: Encoder) -> Any:
    """What the encoder's module gives for the two images, in whatever mode it is."""
    size = encoder.preprocess.size
    pixels = torch.randint(256, (2, 3, size, size), generator=torch.Generator().manual_seed(0))
    batch = decoding.normalise(pixels, encoder.preprocess)
    return encoder.module(batch, **made_up(encoder.inputs))


def probe_parts(encoder: Encoder, name: str) -> tuple[Tensor, Parts]:
    with noting_parts(encoder.module) as parts:
        features = probe(encoder, name)
    return features, parts or [("", [features.shape[1]])]


def identify(encoder: Encoder, name: str) -> Identity:
    features, parts = probe_parts(encoder, name)
    return Identity(state_digest(encoder.module.state_dict()), sketch(features), parts)


def close(first: Tensor, second: Tensor) -> bool:
    """Whether two tensors differ by no more than rounding."""
    return first.shape == second.shape and alike(
        first.flatten().tolist(), second.flatten().tolist()
    )
