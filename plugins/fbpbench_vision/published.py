"""What the published backbones share: where their weights come from, and what is read."""

from abc import ABC
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar

from torch import nn

from fbpbench.api import Backbone, Encoder, Presets, UserError, option
from fbpbench_vision.readout import Blocks, FlipAverage, Pooling, Tokens

_POOLING: tuple[Pooling, ...] = ("cls", "mean")


@dataclass(frozen=True)
class Published(Backbone, ABC):
    presets: ClassVar[Presets] = {"demo": {"size": 64}}

    model: str = option("", "The library's name for the model.")
    pretrained: bool = option(True, "false gives random weights.")
    weights: Path | None = option(None, "A local file to load in place of the download.")
    size: int = option(224, "The side of the input, in pixels.", least=16)
    blocks: int = option(0, "Read a transformer's last N blocks; 0 is the model's output.", least=0)
    pooling: tuple[Pooling, ...] = option(
        _POOLING, "Of each block read: class token, token mean, or means over a 2 × 2 grid."
    )
    flip: bool = option(False, "Average the features of each image and its mirror.")

    def __post_init__(self) -> None:
        if self.weights and not self.pretrained:
            raise UserError("backbone.weights and backbone.pretrained=false contradict each other.")
        if not self.pooling or (self.pooling != _POOLING and not self.blocks):
            raise UserError("backbone.pooling needs a value, and backbone.blocks of 1 or more.")

    def blank(self) -> Encoder:
        return replace(self, pretrained=False, weights=None).build()

    def read_out(self, model: nn.Module, depth: int, tokens: Tokens) -> nn.Module:
        """`depth` is the model's number of blocks, or 0 if it is not a vision transformer."""
        if self.blocks > depth:
            has = f"has {depth}" if depth else "is not a plain vision transformer"
            raise UserError(f"backbone.blocks is {self.blocks}, but {self.model} {has}.")
        module = Blocks(model, tokens, self.blocks, self.pooling) if self.blocks else model
        return FlipAverage(module) if self.flip else module

    @property
    def downloads(self) -> bool:
        return self.pretrained and self.weights is None

    def trained_on(self, published: str) -> str:
        if self.weights:
            return f"unknown ({self.weights.name})"
        return published if self.pretrained else "nothing (random weights)"

    @contextmanager
    def loading(self) -> Iterator[None]:
        """The libraries raise many kinds of error for weights that cannot be had or do not fit."""
        try:
            yield
        except Exception as error:
            cause = " ".join(str(error).split())[:300] or type(error).__name__
            if not self.downloads:
                source = f" from {self.weights}" if self.weights else ""
                raise UserError(f"Cannot build {self.model}{source}: {cause}") from error
            raise UserError(
                f"Cannot get the weights of {self.model}: {cause}\n"
                "If they cannot be downloaded here, give a file with --set backbone.weights=PATH."
            ) from error


def require(what: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, n=5, cutoff=0)) or "there are none"
        raise UserError(f"Unknown {what} {name!r}. The nearest: {nearest}.")
