"""What a head is told about the training samples: their labels and the inner split."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fbpbench.api import InnerSplit, Labels, Part, Sample
from fbpbench.data import partition

INNER_FOLDS = 7  # one of them validates


def label_tensors(part: Part, extra: Sequence[Sample], similar: Mapping[str, str]) -> Labels:
    """Labels for the part's samples followed by the extra ones."""
    samples = [*part.samples, *extra]
    attributes = sorted({name for sample in part.samples for name in sample.subgroups})
    groups = [similar[sample.id] for sample in part.samples]
    groups += [similar[s.copy_of] if s.copy_of else f"\0{n}" for n, s in enumerate(extra)]
    return Labels(
        part.task,
        part.scale,
        scores=_column([sample.score for sample in samples], torch.float32),
        classes=_column([sample.label for sample in samples], torch.int64),
        histograms=_column([sample.histogram for sample in samples], torch.float32),
        subgroups={name: _codes([s.subgroups.get(name) for s in samples]) for name in attributes},
        synthetic=torch.tensor([sample.synthetic for sample in samples]),
        groups=_codes(groups),
    )


def inner_splits(
    part: Part, labels: Labels, similar: Mapping[str, str], seed: int
) -> tuple[InnerSplit, InnerSplit]:
    """The inner split, and one of its `fit` rows in turn.

    The validation rows depend on the real samples alone, so an augmented twin has the same.
    """
    strata = partition.strata(part.samples, part.task == "classification")
    folds = partition.deal(strata, similar, INNER_FOLDS, ("inner", seed))
    dealt = torch.zeros_like(labels.groups)
    dealt[: len(part.samples)] = torch.tensor([folds[sample.id] for sample in part.samples])
    # The first fold gets the largest group, so the second and third validate.
    inner = _holding_out(dealt == 2, labels.groups)
    return inner, _holding_out(dealt[inner.fit] == 3, labels.groups[inner.fit])


def _holding_out(chosen: Tensor, groups: Tensor) -> InnerSplit:
    validation = chosen.nonzero()[:, 0]
    held_out = torch.isin(groups, groups[validation])
    return InnerSplit((~held_out).nonzero()[:, 0], validation)


def _column(values: Sequence[Any], dtype: torch.dtype) -> Tensor | None:
    return None if None in values else torch.tensor(values, dtype=dtype)


def _codes(values: Sequence[str | None]) -> Tensor:
    codes = {value: code for code, value in enumerate(dict.fromkeys(filter(None, values)))}
    return torch.tensor([codes[value] if value else -1 for value in values])
