"""The `dit` backbone."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

from fbpbench.api import Backbone, Encoder, Job, Preprocess, Presets, UserError, option
from fbpbench_dit.diffusion import TIMESTEPS
from fbpbench_dit.features import Features
from fbpbench_dit.model import DiT, Shape
from fbpbench_dit.pretraining import VERSION, Denoising, Schedule


@dataclass(frozen=True)
class Dit(Backbone):
    presets: ClassVar[Presets] = {
        "demo": {"depth": 2, "width": 64, "heads": 2, "steps": 150, "warmup": 20, "lr": 2e-3},
        "paper": {
            **{"size": 256, "patch": 16, "depth": 12, "width": 768, "heads": 12},
            **{"steps": 200_000, "batch_size": 256, "lr": 1e-4, "warmup": 0},
            **{"corpus": None, "block": "last", "grid": 1},
        },
    }

    size: int = option(32, "The side of the input, in pixels.", least=4)
    patch: int = option(4, "The side of a patch.", least=1)
    depth: int = option(4, "The number of blocks.", least=1)
    width: int = option(128, "The size of a token.", least=4)
    heads: int = option(4, "Attention heads.", least=1)
    pretrained: bool = option(True, "false skips the pre-training.")
    corpus: Literal["train"] | None = option("train", "train: each split's training images.")
    steps: int = option(1000, "Pre-training steps.", least=1)
    batch_size: int = option(32, "Images in a step.", least=1)
    lr: float = option(1e-3, "AdamW's learning rate.", least=0)
    warmup: int = option(100, "Steps over which the rate rises.", least=0)
    seed: int = option(0, "Of the pre-training, which all of a run's seeds share.")
    block: int | Literal["middle", "last"] = option("middle", "The block to read, from 1.", least=1)
    timestep: int = option(10, "The timestep to condition on.", least=0, most=TIMESTEPS - 1)
    grid: int = option(4, "Average the tokens over this many cells a side; 1 is the mean.", least=1)

    def __post_init__(self) -> None:
        if self.size % self.patch:
            raise UserError("backbone.size must be a multiple of backbone.patch.")
        if self.width % self.heads or self.width % 4:
            raise UserError("backbone.width must be a multiple of 4 and of backbone.heads.")
        if self._block > self.depth:
            raise UserError(f"backbone.block is {self.block}, but there are {self.depth} blocks.")
        if self.grid > self._shape.grid:
            raise UserError(f"backbone.grid is over the {self._shape.grid} patches of a side.")
        if self.pretrained and self.corpus is None:
            raise UserError(
                "Diff-FBP pre-trains on a separate corpus of faces (FFHQ), and none is given. To "
                "use each split's training images instead, add --set backbone.corpus=train."
            )

    def build(self) -> Encoder:
        module = Features(DiT(self._shape), self._block, self.timestep, self.grid)
        trained_on = (
            "each split's training images" if self.pretrained else "nothing (random weights)"
        )
        return Encoder(module, Preprocess(self.size), trained_on)

    def pretraining(self, images: Sequence[Path]) -> Job | None:
        if not self.pretrained:
            return None
        schedule = Schedule(self.lr, self.batch_size, self.warmup)
        settings = asdict(self._shape) | asdict(schedule)
        start = partial(Denoising, self._shape, schedule, images)
        return Job("DiT", VERSION, settings, images, self.steps, self.seed, start)

    @property
    def _shape(self) -> Shape:
        return Shape(self.size, self.patch, self.depth, self.width, self.heads)

    @property
    def _block(self) -> int:
        if isinstance(self.block, int):
            return self.block
        return self.depth if self.block == "last" else (self.depth + 1) // 2
