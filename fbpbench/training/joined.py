"""Several backbones as one module, for training them together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fbpbench.api import Encoder, Preprocess
from fbpbench.data import images
from fbpbench.training.inputs import only, together


def join(encoders: Sequence[Encoder]) -> Encoder:
    if len(encoders) == 1:
        return encoders[0]
    size = max(encoder.preprocess.size for encoder in encoders)
    unscaled = Preprocess(size, mean=(0, 0, 0), std=(1, 1, 1))
    fast = all(encoder.channels_last for encoder in encoders)
    module, inputs = _Joined(encoders), together([encoder.inputs for encoder in encoders])
    return Encoder(module, unscaled, trained_on(encoders), channels_last=fast, inputs=inputs)


def trained_on(encoders: Sequence[Encoder]) -> str:
    return "; ".join(dict.fromkeys(encoder.trained_on for encoder in encoders))


class _Joined(nn.Module):
    """Each member sees the same crop, at its own size and with its own normalisation."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        super().__init__()
        self.members = nn.ModuleList(encoder.module for encoder in encoders)
        self.preprocesses = [encoder.preprocess for encoder in encoders]
        self.inputs = [encoder.inputs for encoder in encoders]

    def forward(self, batch: Tensor, **beside: Any) -> Tensor:
        features = []
        for member, preprocess, inputs in zip(
            self.members, self.preprocesses, self.inputs, strict=True
        ):
            resized = interpolate(batch, preprocess.size, mode="bilinear", antialias=True)
            own = images.normalise(255 * resized, preprocess)
            features.append(member(own, **only(inputs, beside)).float())
        return torch.cat(features, 1)
