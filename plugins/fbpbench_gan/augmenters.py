"""The `gan` and `omega` augmenters: a plan (how many images a group gets) and a source."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor

from fbpbench.api import (
    Augmenter,
    Context,
    Extra,
    Job,
    Part,
    Plan,
    Presets,
    Sample,
    UserError,
    option,
)
from fbpbench_gan import plans
from fbpbench_gan.groups import Group, by_class, by_score
from fbpbench_gan.networks import Generator, Shape
from fbpbench_gan.training import VERSION, Adversarial, Schedule


@dataclass(frozen=True)
class _Planned(Augmenter):
    presets: ClassVar[Presets] = {
        "demo": {"channel_base": 256, "channel_max": 32, "latent": 32, "kimg": 1},
        "paper": {
            **{"size": 256, "channel_base": 4096, "channel_max": 512, "latent": 512},
            **{"kimg": 3500, "source": None},
        },
    }

    source: Literal["sample", "resample"] | None = option(
        "sample", "sample draws from the GAN; resample repeats real images, as a control."
    )
    size: int = option(32, "The side of the GAN's images: a power of two.", least=8)
    channel_base: int = option(512, "A layer has channel_base / resolution channels.", least=8)
    channel_max: int = option(64, "The most channels in a layer.", least=1)
    latent: int = option(128, "The size of z and w.", least=1)
    mapping_depth: int = option(2, "Layers from z to w.", least=1)
    kimg: float = option(16, "Thousands of real images shown in training.", least=0.001)
    batch_size: int = option(16, "Images in a step.", least=2)
    lr: float = option(0.0025, "Adam's learning rate.", least=0)
    r1: float | None = option(None, "R1's γ; none is 0.0002 × size² / batch_size.", least=0)
    seed: int = option(0, "Of the GAN's training, which all of a run's seeds share.")

    def __post_init__(self) -> None:
        if self.size.bit_count() != 1 or self.size > self.channel_base:
            raise UserError("augmenter.size must be a power of two, and at most channel_base.")
        if self.source is None:
            raise UserError(
                "FBP-GAN reconstructs faces of an auxiliary dataset, and none is given. To draw "
                "class-conditional samples instead, add --set augmenter.source=sample."
            )

    def wants(self) -> frozenset[Extra]:
        return frozenset({"classes"})

    @abstractmethod
    def groups(self, part: Part) -> list[Group]: ...

    @abstractmethod
    def additions(self, counts: Sequence[int]) -> tuple[list[int], float]:
        """The images to add to each group, and the count that ER refers to (Eq. 10)."""

    def plan(self, part: Part) -> Plan:
        groups = self.groups(part)
        counts = [len(group.members) for group in groups]
        added, reference = self.additions(counts)
        for group, count in zip(groups, added, strict=True):
            if count and not group.members:
                raise UserError(f"The plan adds to {group.name}, which has no training image.")
        sizes = ", ".join(f"{group.name}: {len(group.members)}" for group in groups)
        if not any(added):
            raise UserError(f"The plan adds no image to this training part ({sizes}).")
        details = {"groups": [group.name for group in groups], "real": counts, "added": added}
        job = self._job(part, groups) if self.source == "sample" else None
        return Plan(sum(added), job, details | {"er": sum(added) / reference})

    def augment(self, part: Part, seed: int, context: Context) -> Sequence[Sample]:
        groups = self.groups(part)
        added, _ = self.additions([len(group.members) for group in groups])
        for group, count in zip(groups, added, strict=True):
            if len(group.members) < 2 and (count or group in (groups[0], groups[-1])):
                images = "only one image" if group.members else "no image"
                context.note(f"A training part has {images} of {group.name}; {count} added.")
        if self.source == "resample":
            return [s for group, n in zip(groups, added, strict=True) for s in _repeats(group, n)]

        job = self._job(part, groups)
        generator = Generator(self._shape(len(groups))).to(context.device)
        generator.load_state_dict(context.train(job))
        keys = [(group, n, seed) for group, count in enumerate(added) for n in range(count)]
        paths = context.synthesise(job, keys, lambda index: _draw(generator, keys[index][0]))
        pairs = zip(keys, paths, strict=True)
        return [groups[group].sample(f"gan-{group}-{n}", path) for (group, n, _), path in pairs]

    def _shape(self, n_groups: int) -> Shape:
        widths = self.channel_base, self.channel_max, self.latent
        return Shape(self.size, *widths, self.mapping_depth, n_groups)

    def _job(self, part: Part, groups: Sequence[Group]) -> Job:
        group_of = {s.id: index for index, group in enumerate(groups) for s in group.members}
        images = [sample.image for sample in part.samples]
        labels = [group_of[sample.id] for sample in part.samples]
        r1 = 0.0002 * self.size**2 / self.batch_size if self.r1 is None else self.r1
        shape, schedule = (
            self._shape(len(groups)),
            Schedule(self.kimg, self.batch_size, self.lr, r1),
        )
        start = partial(Adversarial, shape, schedule, images, labels)
        settings = asdict(shape) | asdict(schedule)
        return Job("GAN", VERSION, settings, images, schedule.steps, self.seed, start, labels)


@dataclass(frozen=True)
class Gan(_Planned):
    ratio: float = option(0.25, "The expansion ratio ER, as a fraction.", least=0)
    distribution: Literal["primary"] | tuple[float, ...] = option(
        "primary", "The counts that ER multiplies: the training part's, or a list.", least=0
    )

    def groups(self, part: Part) -> list[Group]:
        return by_class(part) if part.scale.class_names else by_score(part)

    def additions(self, counts: Sequence[int]) -> tuple[list[int], float]:
        reference = counts if self.distribution == "primary" else self.distribution
        if len(reference) != len(counts):
            raise UserError(
                f"augmenter.distribution needs {len(counts)} counts, one for each group."
            )
        if (ep := 1 + self.ratio * sum(reference) / sum(counts)) > plans.MAX_EP + 1e-9:
            raise UserError(
                f"augmenter.ratio={self.ratio:g} would grow the training part to {ep:.1%}, over "
                f"FBP-GAN's cap of {plans.MAX_EP:.0%}. The ratio is a fraction: 0.25 is 25%."
            )
        return plans.proportional(reference, self.ratio), sum(reference)


@dataclass(frozen=True)
class Omega(_Planned):
    mode: Literal["double", "target"] = option(
        "double", "double the outer groups (Eq. 14), or approach the target 2:1:5:1:2 (Eq. 13)."
    )

    def groups(self, part: Part) -> list[Group]:
        scale = part.scale
        five = len(scale.class_names) == len(plans.OMEGA) and scale.classes_ordered
        if self.mode == "target" and not five:
            raise UserError("augmenter.mode=target needs a dataset with five ordered classes.")
        if not five and part.samples[0].score is not None:
            return by_score(part)
        if not scale.classes_ordered:
            raise UserError(
                "Omega needs the classes' order: set dataset.class_names, lowest first."
            )
        return by_class(part)

    def additions(self, counts: Sequence[int]) -> tuple[list[int], float]:
        plan = plans.double_outer if self.mode == "double" else plans.towards_omega
        return plan(counts), sum(counts)


def _repeats(group: Group, count: int) -> list[Sample]:
    """Every image once, in random order, before any comes again."""
    order = torch.randperm(len(group.members)).tolist()
    chosen = (group.members[order[n % len(order)]] for n in range(count))
    return [replace(s, id=f"{s.id}#{n}", copy_of=s.id) for n, s in enumerate(chosen)]


@torch.no_grad()
def _draw(generator: Generator, group: int) -> Tensor:
    device = generator.start.device
    z = torch.randn(1, generator.shape.latent, device=device)
    image: Tensor = generator(z, torch.tensor([group], device=device))[0]
    return ((image + 1) * 127.5).round().clamp(0, 255).byte()
