"""AaNet (Lin, Liang, Jin and Chen): a face's attributes set the kernels of its convolutions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import timm
import torch
from torch import Tensor, nn

from fbpbench.api import Backbone, Encoder, Inputs, Preprocess, Presets, UserError, option
from fbpbench_vision.pretrained import network_name

_EMBEDDING_RATE = 0.1


class AdaptiveConv(nn.Module):
    """Its kernel is z·U + V, plus the convolution's own W if that is kept. Since z is one number
    for each image, the output is z·conv(x, U) + conv(x, V + W), and all can share one pass."""

    z: Tensor | None = None

    def __init__(self, conv: nn.Conv2d, keep: bool) -> None:
        super().__init__()
        self.conv = conv
        self.u = nn.Parameter(0.001 * torch.randn_like(conv.weight))
        self.v = nn.Parameter(torch.zeros_like(conv.weight))
        if not keep:
            conv.register_parameter("weight", None)

    def forward(self, x: Tensor) -> Tensor:
        assert self.z is not None
        fixed = self.v if self.conv.weight is None else self.v + self.conv.weight
        varying: Tensor = self.conv._conv_forward(x, self.u, None)
        output: Tensor = self.conv._conv_forward(x, fixed, self.conv.bias)
        return output + self.z.to(varying) * varying


class AttributeAware(nn.Module):
    def __init__(self, network: nn.Module, n_attributes: int, keep: bool) -> None:
        super().__init__()
        self.network = network
        self.embedding = nn.Sequential(
            nn.Linear(n_attributes, 256), nn.BatchNorm1d(256), nn.ReLU(), nn.Linear(256, 1)
        )
        convs = [(path, m) for path, m in network.named_modules() if type(m) is nn.Conv2d]
        for path, conv in convs[1:]:
            parent, _, name = path.rpartition(".")
            setattr(network.get_submodule(parent), name, AdaptiveConv(conv, keep))

    def forward(self, images: Tensor, attributes: Mapping[str, Tensor]) -> Tensor:
        codes = torch.stack(list(attributes.values()), 1)
        z = self.embedding(torch.where(codes < 0, 0, 0.2 * codes - 0.1))  # ±0.1, or 0 if unknown
        z = z.detach() + _EMBEDDING_RATE * (z - z.detach())  # the same value, a smaller gradient
        self._set(z[:, :, None, None])
        try:
            features: Tensor = self.network(images)
        finally:
            self._set(None)
        return features

    def _set(self, z: Tensor | None) -> None:
        for module in self.network.modules():
            if isinstance(module, AdaptiveConv):
                module.z = z


@dataclass(frozen=True)
class Adaptive(Backbone):
    presets: ClassVar[Presets] = {"demo": {"size": 64}}

    model: str = option("resnet18.tv_in1k", "A convolutional network, by timm's name.")
    pretrained: bool = option(True, "false gives random weights.")
    size: int = option(224, "The side of the input, in pixels.", least=16, most=2048)
    mode: Literal["tuning", "rebirth"] = option(
        "tuning", "tuning adds to each kernel. rebirth replaces it, so it cannot be pre-trained."
    )
    attributes: tuple[str, ...] = option(
        ("gender:female:male", "ethnicity:asian:caucasian"), "Each as NAME:VALUE:OTHER_VALUE."
    )

    def __post_init__(self) -> None:
        if not self.attributes or any(text.count(":") != 2 for text in self.attributes):
            raise UserError("Write each of backbone.attributes as in gender:female:male.")
        if self.mode == "rebirth" and self.pretrained:
            raise UserError("backbone.mode=rebirth discards the kernels: set pretrained=false.")
        if not timm.is_model(self.model):
            raise UserError(f"timm has no model {self.model!r}.")

    def display_name(self) -> str:
        return network_name("adaptive", self.model, self.pretrained)

    def inputs(self) -> Inputs:
        parts = (text.split(":") for text in self.attributes)
        return Inputs(attributes={name: tuple(values) for name, *values in parts})

    def build(self) -> Encoder:
        try:
            network = timm.create_model(self.model, self.pretrained, num_classes=0)
        except (OSError, RuntimeError) as error:
            raise UserError(f"Cannot get the weights of {self.model}: {error}") from error
        data = timm.data.resolve_model_data_config(network)
        module = AttributeAware(network, len(self.inputs().attributes), self.mode == "tuning")
        source = f"timm's {self.model}" if self.pretrained else "nothing (random weights)"
        return Encoder(module, Preprocess(self.size, data["mean"], data["std"]), source)

    def blank(self) -> Encoder:
        return replace(self, pretrained=False).build()
