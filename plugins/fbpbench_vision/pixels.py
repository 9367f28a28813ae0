"""A thumbnail as features."""

from dataclasses import dataclass

from torch import nn

from fbpbench.api import Backbone, Encoder, Preprocess, option


@dataclass(frozen=True)
class Pixels(Backbone):
    size: int = option(16, "The thumbnail's side, in pixels.", least=1, most=512)

    def build(self) -> Encoder:
        return Encoder(nn.Flatten(), Preprocess(self.size), "nothing", downloaded=True)
