"""Backbones that are small enough to train whole in a moment."""

from dataclasses import dataclass

import torch
from torch import nn

from fbpbench import api


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def forward(self, maps):
        return maps + self.norm(self.conv(maps)).relu()


class Residual(nn.Module):
    """Its parts are declared in another order than they are used."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(16, 8)
        self.blocks = nn.Sequential(Block(), nn.Sequential(Block(), Block()))
        self.stem = nn.Conv2d(3, 4, 4, 4)

    def forward(self, images):
        return self.last(self.blocks(self.stem(images)).flatten(1))


def small_network():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return api.Encoder(Residual(), api.Preprocess(8), "nothing")


class WithHair(nn.Module):
    def forward(self, images, attributes):
        return torch.cat([images.flatten(1), attributes["hair"][:, None]], 1)


@dataclass(frozen=True)
class Attentive(api.Backbone):
    def inputs(self):
        return api.Inputs(attributes={"hair": ("short", "long")})

    def build(self):
        return api.Encoder(WithHair(), api.Preprocess(2), "nothing", downloaded=True)
