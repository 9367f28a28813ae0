"""The groups that a plan counts and the GAN is conditioned on: classes, or bins of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, multimode

from fbpbench.api import Part, Sample

BINS = 9  # FBP-GAN §4.6


@dataclass(frozen=True)
class Group:
    name: str
    members: Sequence[Sample]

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


def by_class(part: Part) -> list[Group]:
    return [
        Group(f"class {name}", [sample for sample in part.samples if sample.label == label])
        for label, name in enumerate(part.scale.class_names)
    ]


def by_score(part: Part) -> list[Group]:
    assert part.scale.score_range is not None
    low, high = part.scale.score_range
    members: list[list[Sample]] = [[] for _ in range(BINS)]
    for sample in part.samples:
        assert sample.score is not None
        members[min(int(BINS * (sample.score - low) / (high - low or 1)), BINS - 1)].append(sample)
    edges = [low + (high - low) * n / BINS for n in range(BINS + 1)]
    return [Group(f"scores {edges[n]:.3g} to {edges[n + 1]:.3g}", members[n]) for n in range(BINS)]
