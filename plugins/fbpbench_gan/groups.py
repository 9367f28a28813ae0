"""The groups that a plan counts and the GAN is conditioned on: classes, or bins of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import fmean, multimode

import torch

from fbpbench.api import Data, Part, Sample, Scale, UserError

BINS = 9  # FBP-GAN §4.6


@dataclass(frozen=True)
class Group:
    name: str
    members: Sequence[Sample]

    def shuffled(self) -> "Group":
        return Group(self.name, [self.members[n] for n in torch.randperm(len(self.members))])

    def sample(self, name: str, image: Path) -> Sample:
        """A new image with this group's commonest class, mean score and mean histogram."""
        scores = [s.score for s in self.members if s.score is not None]
        labels = [s.label for s in self.members if s.label is not None]
        histograms = [s.histogram for s in self.members if s.histogram is not None]
        return Sample(
            name,
            image,
            score=fmean(scores) if scores else None,
            label=min(multimode(labels), default=None),
            histogram=tuple(map(fmean, zip(*histograms, strict=True))) or None,
        )


def in_turn(samples: Sequence[Sample], count: int) -> list[tuple[Sample, int]]:
    """Every sample once before any comes again, each with the number of its earlier uses."""
    return [(samples[n % len(samples)], n // len(samples)) for n in range(count)]


def by_class(samples: Sequence[Sample], scale: Scale) -> list[Group]:
    return [
        Group(f"class {name}", [sample for sample in samples if sample.label == label])
        for label, name in enumerate(scale.class_names)
    ]


def by_score(samples: Sequence[Sample], scale: Scale) -> list[Group]:
    assert scale.score_range is not None
    low, high = scale.score_range
    members: list[list[Sample]] = [[] for _ in range(BINS)]
    for sample in samples:
        assert sample.score is not None
        members[min(int(BINS * (sample.score - low) / (high - low or 1)), BINS - 1)].append(sample)
    edges = [low + (high - low) * n / BINS for n in range(BINS + 1)]
    return [Group(f"scores {edges[n]:.3g} to {edges[n + 1]:.3g}", members[n]) for n in range(BINS)]


def matching(auxiliary: Data, groups: Sequence[Group], part: Part) -> list[Group]:
    """An auxiliary dataset in a training part's groups: by its own labels if they are on the same
    scale, and otherwise by rank, each group getting the share that it has in the training part."""
    samples, scale, names = auxiliary.samples, auxiliary.scale, [group.name for group in groups]
    scored = all(sample.score is not None for sample in samples)
    if [group.name for group in by_class((), scale)] == names:
        return by_class(samples, scale)
    binned = names != [group.name for group in by_class((), part.scale)]
    if binned and scored and scale.score_range == part.scale.score_range:
        return by_score(samples, scale)
    if not ((scored or scale.classes_ordered) and (binned or part.scale.classes_ordered)):
        raise UserError(
            "The auxiliary dataset's classes are not the evaluated dataset's, and they cannot be "
            "matched by rank unless both run from the lowest rating to the highest."
        )
    ranked = sorted(samples, key=lambda sample: (sample.score if scored else sample.label) or 0)
    ends = accumulate((len(group.members) for group in groups), initial=0)
    cuts = pairwise(round(end * len(ranked) / len(part.samples)) for end in ends)
    return [Group(name, ranked[a:b]) for name, (a, b) in zip(names, cuts, strict=True)]
