"""The options that the augmenters and the commands share, and the models that they describe."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from fbpbench.api import (
    Context,
    Job,
    Plugin,
    Presets,
    UserError,
    option,
    require_fit,
    saved_settings,
)
from fbpbench_gan.groups import Group
from fbpbench_gan.networks import Generator, Shape
from fbpbench_gan.projector import ProjectorOptions, Reconstructor
from fbpbench_gan.samples import draw_w
from fbpbench_gan.training import Adversarial, Guided, Schedule
from fbpbench_gan.upscaling import Upscaler

_FIRST_PRESETS: Presets = {
    "demo": {
        **{"channel_base": 256, "channel_max": 32, "latent": 32, "kimg": 1},
        "project_steps": 20,
    },
    "paper": {
        **{"size": 256, "channel_base": 4096, "channel_max": 512, "latent": 512},
        **{"class_gain": 1, "lr": 0.0025, "r1": 0.8192},
        **{"kimg": 3500, "source": "project", "project_steps": 600, "upscaler": "waifu2x"},
    },
}
# A checkpoint's settings leave these values out, since earlier checkpoints lack the options.
_UNSAVED = {"patch": 1, "guided": False, "alone": Schedule.alone}


@dataclass(frozen=True)
class GanOptions(Plugin):
    presets: ClassVar[Presets] = {
        "demo": {
            **{"patch": 2, "channel_max": 32, "latent": 32, "guided": True, "alone": 0.8},
            **{"kimg": 13, "r1": 0.1, "project_steps": 20},
        },
        "small": {
            **{"size": 64, "patch": 2, "channel_base": 1024, "latent": 96, "guided": True},
            **{"kimg": 40, "lr": 0.005, "r1": 1, "project_steps": 20, "project_pixels": 100},
        },
        "paper": _FIRST_PRESETS["paper"],
    }
    former_presets = (_FIRST_PRESETS,)

    source: Literal["project", "sample", "resample", "auxiliary"] = option(
        "sample",
        "project reconstructs auxiliary faces, and is the default when they are given; sample "
        "draws from the GAN. Controls: resample repeats real images; auxiliary adds those faces.",
    )
    auxiliary: str | None = option(None, "The name of a second dataset, such as lsafbd.")
    auxiliary_dir: Path | None = option(None, "Its folder or zip; else under FBPBENCH_DATA.")
    checkpoint: Path | None = option(None, "A model from `fbpbench gan train`, used as it is.")

    size: int = option(32, "The side of the GAN's images: a power of two.", least=8, most=1024)
    patch: int = option(
        1,
        "At 2, the layers stop at half the size and draw 2 × 2 pixels at each place.",
        least=1,
        most=2,
        added=True,
    )
    guided: bool = option(
        False,
        "Also learn to redraw each real image from its principal components, which take the "
        "mapping network's place. Faces then appear within minutes.",
        added=True,
    )
    alone: float = option(
        Schedule.alone,
        "If guided, the share of the steps before the discriminator joins.",
        least=0,
        most=1,
        added=True,
    )
    channel_base: int = option(512, "A layer has channel_base / resolution channels.", least=8)
    channel_max: int = option(64, "The most channels in a layer.", least=1)
    latent: int = option(128, "The size of z and w.", least=1)
    mapping_depth: int = option(2, "Layers from z to w, unless guided.", least=1)
    class_gain: float = option(
        0.2,
        "The class's weight beside z, unless guided. At 1, a small GAN draws one face for each.",
        least=0,
    )
    kimg: float = option(16, "Thousands of real images shown in training.", least=0.001)
    batch_size: int = option(16, "Images in a step.", least=2)
    lr: float = option(0.01, "Adam's learning rate.", least=0)
    r1: float = option(0.5, "R1's γ. Scale it with size² / batch_size.", least=0)
    seed: int = option(0, "The GAN's seed. All of a run's seeds share one GAN.")

    project_steps: int = option(150, "At most this many for each reconstruction.", least=1)
    project_tolerance: float = option(
        1e-3, "Stop when the loss moves by less than this for ten steps in a row.", least=0
    )
    project_pixels: float = option(
        0, "The weight of the pixels' mean squared error, beside VGG16's.", least=0, added=True
    )
    project_batch: int = option(8, "Faces reconstructed at a time.", least=1)
    upscaler: Upscaler = option(
        "lanczos", "How to enlarge auxiliary faces that are smaller than the GAN's."
    )
    vgg_weights: Path | None = option(None, "The projector's VGG16, in place of a download.")

    @classmethod
    def implied(cls, given: Mapping[str, Any]) -> Mapping[str, Any]:
        values = {"source": "project"} if given.get("auxiliary") else {}
        if not given.get("checkpoint"):
            return values
        saved = _UNSAVED | saved_settings(given["checkpoint"], "GAN")
        require_fit(saved, "augmenter", given)
        return values | {k: v for k, v in saved.items() if k in cls.__dataclass_fields__}

    def __post_init__(self) -> None:
        if self.size.bit_count() != 1 or self.size > self.channel_base:
            raise UserError("augmenter.size must be a power of two, and at most channel_base.")

    def job(self, groups: Sequence[Group]) -> Job:
        rows = sorted((s.id, s.image, n) for n, group in enumerate(groups) for s in group.members)
        images, labels = [image for _, image, _ in rows], [label for _, _, label in rows]
        shape = self.shape(len(groups))
        schedule = Schedule(self.kimg, self.batch_size, self.lr, self.r1, self.alone)
        start = partial(Guided if self.guided else Adversarial, shape, schedule, images, labels)
        settings = asdict(shape) | asdict(schedule) | {"seed": self.seed}
        settings = {k: v for k, v in settings.items() if (k, v) not in _UNSAVED.items()}
        settings["groups"] = [group.name for group in groups]
        steps, memory = schedule.steps, "augmenter.batch_size"
        return Job("GAN", 1, settings, images, steps, self.seed, start, labels, memory)

    def shape(self, n_groups: int) -> Shape:
        widths = self.channel_base, self.channel_max, self.latent
        mapping = self.mapping_depth, n_groups, self.class_gain
        return Shape(self.size, *widths, *mapping, self.patch, self.guided)

    def generator(self, state: Mapping[str, Tensor], context: Context) -> Generator:
        with torch.device("meta"):
            generator = Generator(self.shape(len(state["mapping.embedding.weight"])))
        generator.load_state_dict(state, assign=True)
        generator.requires_grad_(False).to(context.device)
        classes = torch.arange(generator.shape.n_classes).repeat(2)
        random = torch.Generator().manual_seed(0)
        w = draw_w(generator, classes, random)
        images = generator(w, generator.noise(len(w), random))
        if not images.abs().median() < 100:  # a working generator keeps to about −1..1
            raise UserError(
                "The GAN diverged: its pixels are far out of range. Lower augmenter.lr."
            )
        return generator

    def reconstructor(self, generator: Generator, context: Context) -> Reconstructor:
        stopping = self.project_steps, self.project_tolerance
        measure = self.vgg_weights, self.project_pixels
        options = ProjectorOptions(*stopping, self.project_batch, self.upscaler, *measure)
        return Reconstructor(options, generator, context)
