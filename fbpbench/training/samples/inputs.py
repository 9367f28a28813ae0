"""What a backbone may read beside the pixels: a face's landmarks and its attributes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fbpbench import progress
from fbpbench.api import Inputs, Sample, UserError
from fbpbench.data.splits.protocols import Split
from fbpbench.training.samples.training_set import subgroup_codes

Annotations = dict[str, Any]
"""The keyword arguments of a backbone's module."""

_MOST_MISSING = 0.05


def annotations_of(inputs: Inputs, samples: Sequence[Sample], device: torch.device) -> Annotations:
    found: Annotations = {}
    if inputs.landmarks:
        found["landmarks"] = torch.tensor([_landmarks(s, inputs) for s in samples], device=device)
    if inputs.attributes:
        found["attributes"] = {
            name: subgroup_codes(samples, name, values).to(device)
            for name, values in inputs.attributes.items()
        }
    return found


def made_up(inputs: Inputs) -> Annotations:
    """Fixed values for the two images of a probe."""
    found: Annotations = {}
    if inputs.landmarks:
        generator = torch.Generator().manual_seed(0)
        found["landmarks"] = 100 * torch.rand(2, inputs.landmarks, 2, generator=generator)
    if inputs.attributes:
        found["attributes"] = {
            name: torch.tensor([0, len(values) - 1]) for name, values in inputs.attributes.items()
        }
    return found


def identity(inputs: Inputs, sample: Sample) -> object:
    """All that a backbone reads of a sample beside its image, for the key of its features."""
    values = [(name, sample.subgroups.get(name)) for name in inputs.attributes]
    return sample.landmarks if inputs.landmarks else None, values


def together(each: Sequence[Inputs]) -> Inputs:
    """What several backbones read between them."""
    attributes = {name: values for inputs in each for name, values in inputs.attributes.items()}
    counts = {inputs.landmarks for inputs in each} - {0}
    if len(counts) > 1 or any(not i.attributes.items() <= attributes.items() for i in each):
        raise UserError("These backbones ask for different landmarks, or values of an attribute.")
    return Inputs(max(counts, default=0), attributes)


def only(inputs: Inputs, given: Annotations) -> Annotations:
    """One backbone's share of what several are given."""
    found = {"landmarks": given["landmarks"]} if inputs.landmarks else {}
    if inputs.attributes:
        found["attributes"] = {name: given["attributes"][name] for name in inputs.attributes}
    return found


def require_samples(inputs: Inputs, samples: Sequence[Sample]) -> None:
    if inputs.names and not samples:
        raise UserError(
            f"This run's backbone reads each face's {' and '.join(inputs.names)}, so it cannot "
            "score images that come without them."
        )


def supplied(split: Split, inputs: Inputs, who: str) -> Split:
    """Refuse a split that lacks the inputs. A few faces may lack their landmarks, and get the mean
    landmarks of the training part."""
    for name, values in inputs.attributes.items():
        if subgroup_codes(split.train, name, values).max() < 0:
            raise UserError(
                f"{who} reads each face's {name}, as one of {', '.join(values)}. "
                "This dataset has no such subgroups."
            )
    if not inputs.landmarks:
        return split
    lacking = [s.id for s in (*split.train, *split.test) if s.landmarks is None]
    if len(lacking) > _MOST_MISSING * len(split.train):
        raise UserError(
            f"{who} reads each face's landmarks, and {len(lacking):,} of this dataset's images "
            "have none. SCUT-FBP5500 has them in its folder 'facial landmark'."
        )
    known = [_landmarks(sample, inputs) for sample in split.train if sample.landmarks is not None]
    mean = tuple(map(tuple, torch.tensor(known).mean(0).tolist()))
    if lacking and split.fold == 1:
        progress.note(f"Faces that have no landmarks, and get the mean ones: {len(lacking)}.")
    train, test = (
        [sample if sample.landmarks else replace(sample, landmarks=mean) for sample in side]
        for side in (split.train, split.test)
    )
    return replace(split, train=train, test=test)


def _landmarks(sample: Sample, inputs: Inputs) -> list[tuple[float, float]]:
    points = [(float(x), float(y)) for x, y in sample.landmarks or ()]
    if len(points) != inputs.landmarks:
        raise UserError(
            f"The backbone reads {inputs.landmarks} landmarks, and {sample.id} has {len(points)}."
        )
    return points
