"""What timm and open_clip backbones share: where their weights come from."""

from abc import ABC
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar

from fbpbench.api import Backbone, Presets, UserError, option


@dataclass(frozen=True)
class Published(Backbone, ABC):
    presets: ClassVar[Presets] = {"demo": {"size": 64}}

    model: str = option("", "The library's name for the model.")
    pretrained: bool = option(True, "false gives random weights.")
    weights: Path | None = option(None, "A local file to load in place of the download.")
    size: int = option(224, "The side of the input, in pixels.", least=16)

    def __post_init__(self) -> None:
        if self.weights and not self.pretrained:
            raise UserError("backbone.weights and backbone.pretrained=false contradict each other.")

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
                "Without access to Hugging Face, give a file with --set backbone.weights=PATH."
            ) from error


def require(what: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, n=5, cutoff=0)) or "there are none"
        raise UserError(f"Unknown {what} {name!r}. The nearest: {nearest}.")
