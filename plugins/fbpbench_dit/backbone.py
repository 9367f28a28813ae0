"""The `dit` backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

from fbpbench.api import (
    Backbone,
    Context,
    Encoder,
    ImageFile,
    Job,
    Preprocess,
    Presets,
    UserError,
    option,
    require_fit,
    saved_settings,
)
from fbpbench_dit.diffusion import TIMESTEPS, Noise
from fbpbench_dit.features import Features, Layer, ReadOut
from fbpbench_dit.model import DiT, Shape
from fbpbench_dit.pretraining import Denoising, Optimiser, Schedule

Variant = Literal["tiny", "mini", "XXS", "XS", "S", "B", "L", "XL"]
_VARIANTS: Mapping[Variant, tuple[int, int, int]] = {  # depth, width, heads
    "tiny": (2, 64, 2),
    "mini": (4, 128, 4),
    "XXS": (6, 192, 4),
    "XS": (6, 256, 4),
    "S": (12, 384, 6),
    "B": (12, 768, 12),
    "L": (24, 1024, 16),
    "XL": (28, 1152, 16),
}


def _variant(name: Variant) -> dict[str, Any]:
    return {"variant": name, **dict(zip(("depth", "width", "heads"), _VARIANTS[name], strict=True))}


_DEMO = _variant("tiny") | {"steps": 150, "warmup": 20, "lr": 2e-3}
_PAPER = {
    **_variant("B"),
    **{"size": 256, "patch": 16, "corpus": None, "block": "last", "grid": 1},
    **{"steps": 200_000, "batch_size": 256, "lr": 1e-4, "warmup": 0},
}
_FIRST_SMALL = {
    **{"size": 64, "window": 8, "steps": 1000, "lr": 3e-3, "timesteps": 300},
    **{"block": "last", "layer": "mlp", "centre": 0.75, "grid": 6, "mirror": True},
}
_SMALL = {
    **_FIRST_SMALL,
    **{"components": 24, "timesteps": 120, "steps": 2000, "optimiser": "muon", "cooldown": 0.33},
}
# A checkpoint's settings leave these values out, since earlier checkpoints lack the options.
_UNSAID: dict[str, Any] = {
    "window": None,
    "optimiser": "adamw",
    "cooldown": 0,
    "components": None,
    "scales": (1,),
}


@dataclass(frozen=True)
class Dit(Backbone):
    spelling = "DiT"
    usual_faces = "aligned"
    presets: ClassVar[Presets] = {"demo": _DEMO, "small": _SMALL, "paper": _PAPER}
    former_presets: ClassVar[Sequence[Presets]] = (
        {"demo": _DEMO, "paper": _PAPER},
        {**presets, "small": _FIRST_SMALL},
    )

    variant: Variant = option("mini", "A standard depth, width and number of heads.")
    depth: int = option(4, "The number of blocks.", least=1)
    width: int = option(128, "The size of a token.", least=4)
    heads: int = option(4, "Attention heads.", least=1)
    size: int = option(32, "The side of the input, in pixels.", least=4, most=1024)
    patch: int = option(4, "The side of a patch.", least=1)
    components: int | None = option(
        None, "Denoise this many of a patch's principal components.", least=1, added=True
    )
    scales: tuple[float, ...] = option(
        (1.0,), "Train and read at these shares of the size.", least=0.05, most=1, added=True
    )

    pretrained: bool = option(True, "false skips the pre-training.")
    corpus: Literal["train"] | Path | None = option(
        "train", "A folder or zip of faces, or train for each split's training images."
    )
    datasets: tuple[str, ...] | None = option(
        None, "Other datasets whose training images join the corpus.", added=True
    )
    checkpoint: Path | None = option(None, "A model from `fbpbench dit pretrain`, used as it is.")
    steps: int = option(1000, "Pre-training steps.", least=1)
    batch_size: int = option(32, "Images in a step.", least=1)
    accumulate: int = option(1, "Take each step in this many pieces, to save memory.", least=1)
    optimiser: Optimiser = option("adamw", "muon learns more in a step, but is slower.", added=True)
    lr: float = option(1e-3, "The learning rate.", least=0)
    warmup: int = option(100, "Steps over which the rate rises.", least=0)
    cooldown: float = option(
        0.0, "The last share of the steps, in which the rate falls.", least=0, most=1, added=True
    )
    noise: Noise = option("linear", "The noise schedule.")
    timesteps: int = option(
        TIMESTEPS, "Train on this many of the least noisy timesteps.", least=1, most=TIMESTEPS
    )
    window: int | None = option(
        None, "Train on a random square of this many patches a side.", least=1, added=True
    )
    seed: int = option(0, "The pre-training's seed. All of a run's seeds share one model.")

    block: Literal["middle", "last", "all"] | tuple[int, ...] = option(
        "middle", "The blocks to read, from 1.", least=1
    )
    timestep: int = option(10, "The timestep to condition on.", least=0, most=TIMESTEPS - 1)
    grid: int = option(4, "Pool over at most this many cells a side; 1 is the mean.", least=1)
    layer: Layer = option("tokens", "Read a block's output, or the inside of its MLP.", added=True)
    centre: float = option(
        1.0, "Read this share of the image's side.", least=0.1, most=1, added=True
    )
    mirror: bool = option(False, "Average with the features of the mirror image.", added=True)

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        values = _variant(given["variant"]) if "variant" in given else {}
        if given.get("checkpoint"):
            saved = _UNSAID | saved_settings(given["checkpoint"], "DiT")
            saved["scales"] = tuple(saved["scales"])
            require_fit(saved, "backbone", values | dict(given))
            return {**saved, "corpus": None, "datasets": None}
        if given.get("pretrained") is False:
            values["datasets"] = None
        if "patch" in given:  # a preset's number of components suits only its own patches
            values["components"] = None
        return values

    def __post_init__(self) -> None:
        if self.size % self.patch:
            raise UserError("backbone.size must be a multiple of backbone.patch.")
        if self.width % self.heads or self.width % 4:
            raise UserError("backbone.width must be a multiple of 4 and of backbone.heads.")
        if self.components and self.components > 3 * self.patch**2:
            raise UserError(f"backbone.components is over a patch's {3 * self.patch**2} values.")
        if not self.scales:
            raise UserError("backbone.scales needs at least one scale, such as 1.")
        if not 0 < max(self._blocks, default=0) <= self.depth:
            raise UserError(f"backbone.block must name some of the {self.depth} blocks.")
        if self.accumulate > self.batch_size:
            raise UserError("backbone.accumulate is over backbone.batch_size.")
        if self.checkpoint and self.corpus:
            raise UserError("Give backbone.checkpoint or backbone.corpus, not both.")
        if self.checkpoint and self.datasets:
            raise UserError("Give backbone.checkpoint or backbone.datasets, not both.")
        given = self.checkpoint or self.datasets or isinstance(self.corpus, Path)
        if not self.pretrained and given:
            raise UserError("backbone.pretrained=false would ignore the corpus or the checkpoint.")
        if self.pretrained and not (given or self.corpus):
            raise UserError(
                "Diff-FBP pre-trains on a separate corpus of faces. Give FFHQ with --set "
                "backbone.corpus=PATH, or a model with backbone.checkpoint=PATH. To use each "
                "split's training images instead, set backbone.corpus=train."
            )

    def build(self) -> Encoder:
        read = ReadOut(self._blocks, self.timestep, self.grid, self.layer, self.centre, self.mirror)
        module = Features(DiT(self.shape), read)
        return Encoder(module, Preprocess(self.size), self._trained_on)

    def saved_weights(self) -> Path | None:
        return self.checkpoint

    def pretraining(self, images: Sequence[Path], context: Context) -> Job | None:
        if self.checkpoint or not self.pretrained:
            return None
        return self.job(self.faces(images, context))

    def faces(self, train: Sequence[Path], context: Context) -> list[ImageFile]:
        """The corpus, and then the other datasets' images. Their labels are not used."""
        found: list[ImageFile] = list(train) if self.corpus == "train" else []
        if isinstance(self.corpus, Path):
            found += context.corpus(self.corpus)
        for name in dict.fromkeys(self.datasets or ()):
            try:
                found += [sample.image for sample in context.auxiliary(name, None).samples]
            except UserError as error:
                raise UserError(
                    f"backbone.datasets names {name}, which is looked for under FBPBENCH_DATA. To "
                    f"use a folder of faces instead, give backbone.corpus and "
                    f"backbone.datasets=none.\n{error}"
                ) from error
        return found

    def job(self, images: Sequence[ImageFile]) -> Job:
        schedule = Schedule(
            self.steps,
            self.lr,
            self.batch_size,
            self.warmup,
            self.noise,
            self.timesteps,
            self.window,
            self.optimiser,
            self.cooldown,
        )
        start = partial(Denoising, self.shape, schedule, images, self.accumulate)
        settings = asdict(self.shape) | asdict(schedule) | {"seed": self.seed}
        settings = {
            key: value for key, value in settings.items() if (key, value) not in _UNSAID.items()
        }
        memory = "backbone.batch_size, or raise backbone.accumulate"
        return Job("DiT", 1, settings, images, self.steps, self.seed, start, memory_option=memory)

    @property
    def shape(self) -> Shape:
        return Shape(
            self.size, self.patch, self.depth, self.width, self.heads, self.components, self.scales
        )

    @property
    def _blocks(self) -> Sequence[int]:
        if isinstance(self.block, tuple):
            return self.block
        middle, every = (self.depth + 1) // 2, range(1, self.depth + 1)
        return {"middle": [middle], "last": [self.depth], "all": every}[self.block]

    @property
    def _trained_on(self) -> str:
        if self.checkpoint:
            return f"the corpus of {self.checkpoint.name}"
        if not self.pretrained:
            return "nothing (random weights)"
        sources = list(self.datasets or ())
        if isinstance(self.corpus, Path):
            sources.insert(0, self.corpus.name)
        elif self.corpus:
            sources.insert(0, "each split's training images")
        return " and ".join(sources)
