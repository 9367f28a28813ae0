"""Pre-trained networks that compare images: VGG16 for the projector, and KID."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchmetrics.image.kid import KernelInceptionDistance
from torchvision.models import vgg

from fbpbench.api import UserError

_VGG = "timm/vgg16.tv_in1k"
_STAGES = (4, 9, 16, 23, 30)  # after the last ReLU at each resolution


class Vgg(nn.Module):
    """From images in −1..1 to one vector each: five layers' activations, of unit length at each
    place, and scaled so that every layer counts alike in a squared distance."""

    def __init__(self, weights: Path | None) -> None:
        super().__init__()
        self.features = vgg.make_layers(vgg.cfgs["D"])[: _STAGES[-1]]
        with _loading(f"VGG16 from {weights or _VGG}", "Give a copy with augmenter.vgg_weights."):
            if weights:
                state = timm.models.load_state_dict(str(weights), weights_only=True)
            else:
                state = timm.models.load_state_dict_from_hf(_VGG, weights_only=True)
            self.load_state_dict({k: v for k, v in state.items() if k.startswith("features.")})
        self.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        x, parts = _for_imagenet(images, max(images.shape[-1], 16)), []
        for depth, layer in enumerate(self.features, 1):
            x = layer(x)
            if depth in _STAGES:
                places = x.permute(0, 2, 3, 1).flatten(1, 2).float()
                scale = (places.square().sum(2, keepdim=True) + 1e-10).rsqrt()
                parts.append((places * (scale / math.sqrt(places.shape[1]))).flatten(1))
        return torch.cat(parts, 1)


class Kid:
    """The kernel distance between generated and real images, in a timm model's pooled features."""

    def __init__(self, model: str, real: Iterable[Tensor], device: torch.device) -> None:
        with _loading(f"{model} for KID", "Name another with --kid, or give --kid none."):
            network = timm.create_model(model, pretrained=True, num_classes=0).eval()
        with warnings.catch_warnings(action="ignore"):  # that it keeps the features in memory
            self.metric = KernelInceptionDistance(
                network, subsets=1, reset_real_features=False, sync_on_compute=False
            ).to(device)
        self.metric.subset_size = self._add(real, True)

    def __call__(self, generated: Iterable[Tensor]) -> float:
        """The KID of generated uint8 images. There must be as many as there were real ones."""
        self.metric.reset()
        self._add(generated, False)
        return float(self.metric.compute()[0])

    @torch.no_grad()
    def _add(self, batches: Iterable[Tensor], real: bool) -> int:
        count = 0
        for pixels in batches:
            images = pixels.to(self.metric.device) / 127.5 - 1
            self.metric.update(_for_imagenet(images, min(224, 2 * images.shape[-1])), real)
            count += len(pixels)
        return count


def _for_imagenet(images: Tensor, size: int) -> Tensor:
    if size != images.shape[-1]:
        images = interpolate(images, size, mode="bilinear")
    constants = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    mean, std = images.new_tensor(constants).view(2, 3, 1, 1)
    scaled: Tensor = ((images + 1) / 2 - mean) / std
    return scaled.contiguous(memory_format=torch.channels_last)


@contextmanager
def _loading(what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the unpickler and torch share no base class
        raise UserError(
            f"Cannot load {what}: {' '.join(str(error).split())[:300]}\n{remedy}"
        ) from error
