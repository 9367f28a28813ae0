"""What a head learns from: the training images, their labels, and the inner validation split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fbpbench.api import InnerSplit, Labels, Part, Sample
from fbpbench.data.splits import deal

INNER_FOLDS = 7
# The first of the inner folds gets the largest group, so the second and third validate.
_VALIDATION, _NESTED_VALIDATION = 2, 3

Groups = Mapping[str, str]
"""For each real sample's id, the group that it shares with its copies and its person."""


@dataclass(frozen=True)
class TrainingSet:
    samples: Sequence[Sample]
    """The real samples, followed by an augmenter's."""
    labels: Labels
    inner: InnerSplit
    nested: InnerSplit
    """A split of the rows `inner.fit` in turn. Its numbers count within those rows."""

    @property
    def validation_samples(self) -> list[Sample]:
        return [self.samples[row] for row in self.inner.validation.tolist()]


def split_seed(seed: int, fold: int) -> int:
    """The number that seeds all that is random in one split of a run."""
    return 1000 * seed + fold


def training_set(part: Part, extra: Sequence[Sample], groups: Groups, seed: int) -> TrainingSet:
    """The validation rows depend on the real samples alone, so they are the same with any
    augmenter. A sample that is made from a validation image is left out of the inner fit."""
    samples = [*part.samples, *extra]
    strata = deal.strata(part.samples, part.task == "classification")
    folds = deal.deal(strata, groups, INNER_FOLDS, ("inner", seed))

    def holding_out(rows: Sequence[Sample], fold: int) -> InnerSplit:
        validation = [n for n, s in enumerate(rows) if not s.synthetic and folds[s.id] == fold]
        held = {groups[rows[n].id] for n in validation}
        fit = [n for n, s in enumerate(rows) if held.isdisjoint(groups[i] for i in origins(s))]
        return InnerSplit(*(torch.tensor(found, dtype=torch.int64) for found in (fit, validation)))

    inner = holding_out(samples, _VALIDATION)
    nested = holding_out([samples[row] for row in inner.fit.tolist()], _NESTED_VALIDATION)
    return TrainingSet(samples, _labels(part, samples, groups), inner, nested)


def origins(sample: Sample) -> tuple[str, ...]:
    """The ids of the real samples that a sample is, or is known to be made from."""
    if not sample.synthetic:
        return (sample.id,)
    return (sample.copy_of,) if isinstance(sample.copy_of, str) else tuple(sample.copy_of or ())


def _labels(part: Part, samples: Sequence[Sample], groups: Groups) -> Labels:
    names = [groups[origins(s)[0]] if origins(s) else f"\0{n}" for n, s in enumerate(samples)]
    return Labels(
        part.task,
        part.scale,
        scores=_column([sample.score for sample in samples], torch.float32),
        classes=_column([sample.label for sample in samples], torch.int64),
        histograms=_column([sample.histogram for sample in samples], torch.float32),
        subgroups={
            name: subgroup_codes(samples, name, values)
            for name, values in part.scale.subgroups.items()
        },
        synthetic=torch.tensor([sample.synthetic for sample in samples]),
        groups=_codes(names),
    )


def subgroup_codes(samples: Sequence[Sample], attribute: str, values: Sequence[str]) -> Tensor:
    """The place of each sample's value among `values`, or -1."""
    codes: dict[str | None, int] = {value: code for code, value in enumerate(values)}
    return torch.tensor([codes.get(sample.subgroups.get(attribute), -1) for sample in samples])


def _column(values: Sequence[Any], dtype: torch.dtype) -> Tensor | None:
    return None if None in values else torch.tensor(values, dtype=dtype)


def _codes(values: Sequence[str]) -> Tensor:
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return torch.tensor([codes[value] for value in values])
