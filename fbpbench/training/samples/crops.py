"""What a network that is trained whole sees of an image: its crop, its flip and its augmenters."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fbpbench.api import BatchAugmenter, Encoder, Labels, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.data.images.decoding import normalise
from fbpbench.errors import blaming
from fbpbench.hardware import layout_on


@dataclass(frozen=True)
class Crops:
    encoder: Encoder
    options: FinetuneOptions
    device: torch.device
    augmenters: Sequence[ConfiguredPlugin[BatchAugmenter]] = ()

    @property
    def loaded_size(self) -> int:
        """Images that are to be cropped are resized to 8/7 of the input: 256 for 224."""
        size = self.encoder.preprocess.size
        return size if self.options.crop == "none" else size + round(size / 7)

    @property
    def vary(self) -> bool:
        """Whether training sees an image differently from one epoch to the next."""
        return self.options.crop == "random" or self.options.flip or bool(self.augmenters)

    def plain(self, pixels: Tensor) -> Tensor:
        """The network's input for validating and testing."""
        pixels = pixels.to(self.device, non_blocking=True)
        return self._input(middle(pixels, self.encoder.preprocess.size))

    def varied(self, pixels: Tensor, labels: Labels) -> tuple[Tensor, Labels]:
        """The network's input for training. Each image has its own crop and flip."""
        from torchvision import transforms  # slow to import

        pixels = pixels.to(self.device, non_blocking=True)
        steps = [transforms.RandomHorizontalFlip()] if self.options.flip else []
        if self.options.crop == "random":
            steps.insert(0, transforms.RandomCrop(self.encoder.preprocess.size))
        else:
            pixels = middle(pixels, self.encoder.preprocess.size)
        vary = transforms.Compose(steps)
        crops = torch.stack([vary(image) for image in pixels])
        if not self.augmenters:
            return self._input(crops), labels
        images = crops / 255
        for augmenter in self.augmenters:
            images, labels = transformed(augmenter, images, labels)
        return self._input(255 * images), labels

    def _input(self, pixels: Tensor) -> Tensor:
        batch = normalise(pixels, self.encoder.preprocess)
        return batch.contiguous(memory_format=layout_on(self.device, self.encoder.layout))


def middle(squares: Tensor, size: int) -> Tensor:
    corner = (squares.shape[-1] - size) // 2
    return squares[..., corner : corner + size, corner : corner + size]


def transformed(
    augmenter: ConfiguredPlugin[BatchAugmenter], images: Tensor, labels: Labels
) -> tuple[Tensor, Labels]:
    with blaming(augmenter.title):
        given: object = augmenter.plugin.transform(images, labels)
    match given:
        case (Tensor() as new, Labels() as own) if new.is_floating_point():
            if new.shape == images.shape and len(own) == len(labels):
                return new, own
    raise UserError(
        f"{augmenter.title} must return two things: float images of the shape "
        f"{tuple(images.shape)} that it was given, and their labels."
    )
