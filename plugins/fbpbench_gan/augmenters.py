"""The `gan` and `omega` augmenters: a plan (how many images a group gets) and a source."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbpbench.api import (
    Augmenter,
    Context,
    Exhibit,
    Extra,
    Job,
    Notes,
    Part,
    Plan,
    Sample,
    UserError,
    option,
    saved_settings,
)
from fbpbench_gan import plans
from fbpbench_gan.groups import Group, by_class, by_score, in_turn, matching
from fbpbench_gan.measures import Judge, reconstruction_exhibit
from fbpbench_gan.networks import Generator
from fbpbench_gan.options import GanOptions
from fbpbench_gan.projector import Reconstructor, sound_reconstructions
from fbpbench_gan.samples import sample_rows, samples
from fbpbench_gan.upscaling import Resizer

_COLUMNS = 10


@dataclass(frozen=True)
class Planned(GanOptions, Augmenter):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.takes_auxiliary() and not self.auxiliary:
            raise UserError(
                "This method needs an auxiliary dataset, and none is given. Name one, as in --set "
                "augmenter.auxiliary=lsafbd. To do without, set augmenter.source=sample, and list "
                "the counts of any augmenter.distribution."
            )
        if (self.auxiliary or self.auxiliary_dir) and not self.takes_auxiliary():
            raise UserError(
                f"With augmenter.source={self.source}, the auxiliary dataset would be ignored. To "
                "use it, name it in augmenter.auxiliary and leave out augmenter.source."
            )
        if self.checkpoint and not self._takes_gan:
            raise UserError(f"augmenter.source={self.source} would ignore the checkpoint.")

    def takes_auxiliary(self) -> bool:
        return self.source in ("project", "auxiliary")

    def wants(self) -> frozenset[Extra]:
        return frozenset({"classes"})

    def saved_weights(self) -> Path | None:
        return self.checkpoint

    @classmethod
    @abstractmethod
    def groups(cls, part: Part) -> list[Group]: ...

    @abstractmethod
    def additions(self, counts: Sequence[int], auxiliary: Sequence[int]) -> tuple[list[int], float]:
        """The images to add to each group, and the count that ER refers to (Eq. 10)."""

    def plan(self, part: Part, context: Context) -> Plan:
        groups, pools = self._grouped(part, context)
        added, reference = self.additions(_sizes(groups), _sizes(pools))
        for n, group in enumerate(groups):
            if added[n] and not group.members:
                raise UserError(f"The plan adds to {group.name}, which has no training image.")
            if added[n] and self.source in ("project", "auxiliary") and not pools[n].members:
                raise UserError(f"The plan adds to {group.name}, which has no auxiliary image.")
            if len(group.members) < 2 and (added[n] or n in (0, len(groups) - 1)):
                images = "only one image" if group.members else "no image"
                context.note(f"A training part has {images} of {group.name}; {added[n]} added.")
        if not any(added):
            sizes = ", ".join(f"{group.name}: {len(group.members)}" for group in groups)
            raise UserError(f"The plan adds no image to this training part ({sizes}).")
        names = [group.name for group in groups]
        if self.checkpoint and (own := saved_settings(self.checkpoint, "GAN")["groups"]) != names:
            raise UserError(
                f"{self.checkpoint} draws {', '.join(own)}, but this plan needs {', '.join(names)}."
                " Give `gan train` this run's --augmenter."
            )
        if self.source == "project":
            Resizer(self.size, self.upscaler)  # refuses a missing waifu2x before any training
        details = {"groups": names, "real": _sizes(groups), "added": added}
        details |= {"auxiliary": _sizes(pools)} if pools else {}
        job = self.job(groups) if self._takes_gan and not self.checkpoint else None
        return Plan(sum(added), job, details | {"er": sum(added) / reference})

    def augment(self, part: Part, seed: int, context: Context) -> Sequence[Sample]:
        groups, pools = self._grouped(part, context)
        added, _ = self.additions(_sizes(groups), _sizes(pools))
        if self.source == "resample":
            return _repeated(groups, added)
        if self.source == "auxiliary":
            return _borrowed(groups, added, pools, context)
        job = self.job(groups)
        state = context.load(self.checkpoint) if self.checkpoint else context.train(job)
        generator = self.generator(state, context)
        _record_measures(generator, job, [group.name for group in groups], context)
        if self.source == "sample":
            return _sampled(groups, added, generator, seed, context)
        return _projected(groups, added, pools, self.reconstructor(generator, context))

    @property
    def _takes_gan(self) -> bool:
        return self.source in ("project", "sample")

    def _grouped(self, part: Part, context: Context) -> tuple[list[Group], list[Group]]:
        """The training part, and the auxiliary dataset if there is one."""
        groups = self.groups(part)
        if not self.auxiliary:
            return groups, []
        return groups, matching(context.auxiliary(self.auxiliary, self.auxiliary_dir), groups, part)


def _sizes(groups: Sequence[Group]) -> list[int]:
    return [len(group.members) for group in groups]


@dataclass(frozen=True)
class Gan(Planned):
    spelling = "GAN"

    ratio: float = option(0.25, "The expansion ratio ER, as a fraction.", least=0)
    distribution: Literal["primary", "auxiliary"] | tuple[float, ...] = option(
        "primary", "The counts that ER multiplies: a dataset's (MB, MA), or a list.", least=0
    )

    def takes_auxiliary(self) -> bool:
        return super().takes_auxiliary() or self.distribution == "auxiliary"

    @classmethod
    def groups(cls, part: Part) -> list[Group]:
        return (by_class if part.scale.class_names else by_score)(part.samples, part.scale)

    def additions(self, counts: Sequence[int], auxiliary: Sequence[int]) -> tuple[list[int], float]:
        reference: Sequence[float] = auxiliary if self.distribution == "auxiliary" else counts
        if isinstance(self.distribution, tuple):
            reference = self.distribution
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
class Omega(Planned):
    mode: Literal["double", "target"] = option(
        "double", "double the outer groups (Eq. 14), or approach the target 2:1:5:1:2 (Eq. 13)."
    )

    @classmethod
    def groups(cls, part: Part) -> list[Group]:
        five = len(part.scale.class_names) == len(plans.OMEGA) and part.scale.classes_ordered
        if not five and part.samples[0].score is not None:
            return by_score(part.samples, part.scale)
        if not part.scale.classes_ordered:
            raise UserError(
                "Omega needs the classes' order: set dataset.class_names, lowest first."
            )
        return by_class(part.samples, part.scale)

    def additions(self, counts: Sequence[int], auxiliary: Sequence[int]) -> tuple[list[int], float]:
        if self.mode == "target" and len(counts) != len(plans.OMEGA):
            raise UserError("augmenter.mode=target needs a dataset with five ordered classes.")
        plan = plans.double_outer if self.mode == "double" else plans.towards_omega
        return plan(counts), sum(counts)


def _repeated(groups: Sequence[Group], added: Sequence[int]) -> list[Sample]:
    uses = (u for g, n in zip(groups, added, strict=True) for u in in_turn(g.shuffled().members, n))
    return [replace(real, id=f"{real.id}#{repeat}", copy_of=real.id) for real, repeat in uses]


def _borrowed(
    groups: Sequence[Group], added: Sequence[int], pools: Sequence[Group], context: Context
) -> list[Sample]:
    picks = [
        (group, *use)
        for group, pool in enumerate(pools)
        for use in in_turn(pool.shuffled().members, added[group])
    ]
    context.record({"n_repeated": sum(repeat > 0 for _, _, repeat in picks)})
    return [
        groups[group].sample(f"auxiliary-{n}", s.image) for n, (group, s, _) in enumerate(picks)
    ]


def _sampled(
    groups: Sequence[Group], added: Sequence[int], generator: Generator, seed: int, context: Context
) -> list[Sample]:
    """An image's key also seeds it. A smaller plan's keys are among a larger one's, so plans share
    their images."""
    places = [(group, n) for group, count in enumerate(added) for n in range(count)]

    def draw(seeds: Mapping[int, int]) -> Iterator[tuple[int, Tensor, Notes]]:
        for index, own in seeds.items():
            yield index, next(samples(generator, torch.tensor([places[index][0]]), own))[0], {}

    keys = [("sample", 1, seed, *place) for place in places]
    pairs = zip(places, context.synthesise(generator, keys, draw), strict=True)
    return [groups[group].sample(f"gan-{group}-{n}", drawn.image) for (group, n), drawn in pairs]


def _projected(
    groups: Sequence[Group],
    added: Sequence[int],
    pools: Sequence[Group],
    reconstruct: Reconstructor,
) -> list[Sample]:
    shuffled = [pool.shuffled() for pool in pools]
    picks, drawn, dropped = sound_reconstructions(shuffled, added, reconstruct)
    medians = {k: median(image.notes[k] for image in drawn) for k in ("distance", "steps")}
    compared = reconstruct.compared(picks, drawn)
    title = "Auxiliary faces, each followed by its reconstruction"
    _show_sheet(title, compared.sheet[:60], reconstruct.context)
    reconstruct.context.record(
        {
            **compared.record(),
            **reconstruction_exhibit(**compared.record()).record(),
            "n_dropped": dropped,
            "n_repeated": sum(repeat > 0 for _, _, repeat in picks),
            "upscaler": reconstruct.options.upscaler,
            **{f"median_{name}": value for name, value in medians.items()},
        }
    )
    return [
        groups[pick[0]].sample(f"projected-{n}", drawn[n].image) for n, pick in enumerate(picks)
    ]


def _record_measures(generator: Generator, job: Job, groups: list[str], context: Context) -> None:
    """Keeps in the result what a judge of the job's real images makes of the generator."""
    judge = Judge(context.pixels(job.images, generator.shape.size, "lanczos"), job.labels)
    title = "The first split's generator: a row of samples for each group, lowest first"
    _show_sheet(title, sample_rows(generator, _COLUMNS), context)
    verdict = judge(generator)
    context.record(verdict.record() | verdict.exhibit(groups).record())


def _show_sheet(title: str, images: Tensor, context: Context) -> None:
    rows = pad(images, (0, 0) * 3 + (0, -len(images) % _COLUMNS), value=255).split(_COLUMNS)
    sheet = context.save_image(torch.cat([torch.cat(list(row), 2) for row in rows], 1))
    context.record(Exhibit(title, image=sheet.stem).record())
