"""Ratios of distances between SCUT-FBP5500's 86 landmarks.

The dataset's paper uses 18 ratios but does not define them, so these are our own. Points count
from 1: the outline is 1 to 22, the brows 23 to 42, the eyes 43 to 58, the pupils 59 and 60, the
nose 61 to 73, and the mouth 74 to 86.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fbpbench.api import Backbone, Encoder, Inputs, Preprocess


class Ratios(nn.Module):
    def forward(self, images: Tensor, landmarks: Tensor) -> Tensor:
        def d(a: int, b: int) -> Tensor:
            return torch.hypot(*(landmarks[:, a - 1] - landmarks[:, b - 1]).T)

        height, width, pupils = d(1, 12), d(6, 18), d(59, 60)
        eyes, nose, mouth = d(43, 47) + d(51, 55), d(65, 69), d(74, 80)
        ratios = [
            height / width,
            pupils / width,
            d(43, 55) / pupils,  # between the eyes
            eyes / (2 * pupils),
            (d(45, 49) + d(53, 57)) / eyes,  # how open they are
            nose / width,
            mouth / width,
            mouth / nose,
            d(61, 67) / height,  # the nose's length
            d(67, 12) / height,  # from the nose to the chin
            d(67, 77) / d(67, 12),  # from the nose to the lip
            d(77, 83) / mouth,  # the lips' thickness
            d(9, 15) / width,  # the jaw
            d(11, 13) / width,  # the chin
            d(4, 20) / width,  # the temples
            (d(30, 59) + d(40, 60)) / (2 * pupils),  # from the brows to the pupils
            d(23, 37) / pupils,  # between the brows
            d(1, 23) / height,  # the forehead
        ]
        return torch.stack(ratios, 1)


@dataclass(frozen=True)
class Geometry(Backbone):
    def inputs(self) -> Inputs:
        return Inputs(landmarks=86)

    def build(self) -> Encoder:
        return Encoder(Ratios(), Preprocess(1, interpolation="box"), "nothing", downloaded=True)
