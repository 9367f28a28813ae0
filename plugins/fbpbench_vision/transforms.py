"""Augmenters that change each training batch, with torchvision's transforms."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2

from fbpbench.api import BatchAugmenter, Labels, option


@dataclass(frozen=True)
class Mixup(BatchAugmenter):
    alpha: float = option(
        0.2, "A batch's mixing share is drawn from Beta(alpha, alpha).", least=1e-3
    )

    def transform(self, images: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
        # With each image as a class of its own, the mixed classes are the images' shares.
        rows = torch.arange(len(images), device=images.device)
        mix = v2.MixUp(alpha=float(self.alpha), num_classes=len(images))
        mixed, weights = mix(images, rows)
        if weights[0, 0] < 0.5:  # keep each image in its own row, as a head's pairs expect
            order = weights.argmax(0)
            mixed, weights = mixed[order], weights[order]
        return mixed, labels.mixed(weights)


@dataclass(frozen=True)
class RandAugment(BatchAugmenter):
    operations: int = option(2, "How many random changes each image gets.", least=1)
    magnitude: int = option(9, "Their strength.", least=0, most=30)

    def transform(self, images: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
        vary = v2.RandAugment(
            self.operations, self.magnitude, interpolation=InterpolationMode.BILINEAR
        )
        return torch.stack([vary(image) for image in images]), labels


@dataclass(frozen=True)
class Jitter(BatchAugmenter):
    strength: float = option(
        0.2, "Brightness, contrast and saturation each change by up to this share.", least=0, most=1
    )
    degrees: float = option(10.0, "Each image is rotated by up to this angle.", least=0, most=180)

    def transform(self, images: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
        colour = v2.ColorJitter(self.strength, self.strength, self.strength)
        turn = v2.RandomRotation(self.degrees, InterpolationMode.BILINEAR)
        return torch.stack([turn(colour(image)) for image in images]), labels
