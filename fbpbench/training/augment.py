"""Runs an augmenter and checks what it adds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fbpbench.api import Augmenter, Context, Part, Plan, Sample, UserError


@dataclass(frozen=True)
class NoAugmenter(Augmenter):
    def plan(self, part: Part, context: Context) -> Plan:
        return Plan(0)

    def augment(self, part: Part, seed: int, context: Context) -> Sequence[Sample]:
        return ()


def extra_samples(
    augmenter: Augmenter, name: str, part: Part, seed: int, context: Context
) -> list[Sample]:
    ids = {sample.id for sample in part.samples}
    originals = {sample.image: sample.id for sample in part.samples}
    extra = []
    for sample in augmenter.augment(part, seed, context):
        if fault := _fault(sample, part, ids):
            raise UserError(f"The augmenter {name!r} returned {sample.id!r}, {fault}.")
        copy_of = originals.get(sample.image, sample.copy_of)
        extra.append(replace(sample, synthetic=True, copy_of=copy_of))
    return extra


def _fault(sample: Sample, part: Part, ids: set[str]) -> str | None:
    if not sample.image.is_file():
        return "whose image does not exist"
    if sample.copy_of is not None and sample.copy_of not in ids:
        return "a copy of something that is not in the training part"
    if (sample.score if part.task == "regression" else sample.label) is None:
        return f"which has no label for {part.task}"
    low, high = part.scale.score_range or (-math.inf, math.inf)
    if sample.score is not None and not low - 1e-6 <= sample.score <= high + 1e-6:
        return f"whose score {sample.score} is outside {low:g} to {high:g}"
    if sample.label is not None and not 0 <= sample.label < len(part.scale.class_names):
        return f"whose class {sample.label} is out of range"
    return None
