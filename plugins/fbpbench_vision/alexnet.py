"""AlexNet, which timm lacks, from torchvision: the input of its last layer."""

from dataclasses import dataclass

import timm
from torch import Tensor, nn
from torchvision import models

from fbpbench.api import Encoder, grid_means, option
from fbpbench_vision.pretrained import MAX_SIZE, Pretrained, require
from fbpbench_vision.readout import timm_tokens


class _Pool(nn.Module):
    """torchvision's own pooling fails on MPS at most input sizes."""

    def forward(self, maps: Tensor) -> Tensor:
        return grid_means(maps, 6)


@dataclass(frozen=True)
class AlexNet(Pretrained):
    spelling = "AlexNet"

    model: str = option("alexnet", "torchvision's name for the model.")
    size: int = option(224, "The side of the input, in pixels.", least=63, most=MAX_SIZE)

    def build(self) -> Encoder:
        require("model", self.model, ["alexnet"])
        published = models.AlexNet_Weights.IMAGENET1K_V1
        with self.loading():
            model = models.alexnet(weights=published if self.downloads else None)
            if self.weights:
                state = timm.models.load_state_dict(str(self.weights), weights_only=True)
                model.load_state_dict(state)
        model.avgpool, model.classifier[-1] = _Pool(), nn.Identity()
        data = vars(published.transforms()) | {"interpolation": "bilinear"}
        return self.encoder(self.read_timm(model, None, timm_tokens), data, "ImageNet-1k")
