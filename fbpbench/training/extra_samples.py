"""Checks the samples that an augmenter adds, and makes them safe to train on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, multimode

from fbpbench.api import Augmenter, Part, Sample, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.errors import blaming
from fbpbench.storage.files import write_bytes
from fbpbench.training.context import RunContext
from fbpbench.training.labels import origins


def extra_samples(
    augmenter: ConfiguredPlugin[Augmenter], part: Part, seed: int, context: RunContext
) -> list[Sample]:
    ids = {sample.id for sample in part.samples}
    originals = {sample.image: sample.id for sample in part.samples}
    with blaming(augmenter.title):
        given = list(augmenter.plugin.augment(part, seed, context))
    extra, unframed = [], []
    for sample in given:
        if not (isinstance(sample, Sample) and isinstance(sample.image, str | Path)):
            raise UserError(
                f"{augmenter.title} must return api.Sample objects whose image is a file's path. "
                "context.save_image makes such a file from a tensor."
            )
        sample = replace(sample, image=Path(sample.image), synthetic=True)
        if fault := _fault(sample, part, ids):
            raise UserError(f"{augmenter.title} returned {sample.id!r}, {fault}.")
        if sample.image in originals:
            extra.append(replace(sample, copy_of=(originals[sample.image], *origins(sample))))
        else:
            kept = _kept(sample.image, context)
            if kept != sample.image and not origins(sample):  # a photo that the augmenter brings
                unframed.append(kept)
            extra.append(replace(sample, image=kept))
    framed = dict(zip(unframed, context.framing.images(unframed), strict=True))
    extra = [replace(sample, image=framed.get(sample.image, sample.image)) for sample in extra]
    return _with_every_label(extra, part)


def _fault(sample: Sample, part: Part, ids: set[str]) -> str | None:
    if not sample.image.is_file():
        return "whose image does not exist"
    if not ids.issuperset(origins(sample)):
        return "a copy of something that is not in the training part"
    if (sample.score if part.task == "regression" else sample.label) is None:
        return f"which has no label for {part.task}"
    low, high = part.scale.score_range or (-math.inf, math.inf)
    if sample.score is not None and not low - 1e-6 <= sample.score <= high + 1e-6:
        return f"whose score {sample.score} is outside {low:g} to {high:g}"
    if sample.label is not None and not 0 <= sample.label < len(part.scale.class_names):
        return f"whose class {sample.label} is out of range"
    return None


def _kept(image: Path, context: RunContext) -> Path:
    """An augmenter may write over its own files at its next call, so the cache gets a copy."""
    if context.is_remembered(image) or image.is_relative_to(context.cache.path("synthetic", "")):
        return image
    content = context.pin(image).digest
    copy = context.cache.path("synthetic", "copies") / content
    if not (copy.exists() and context.pin(copy).digest == content):
        write_bytes(copy, image.read_bytes())
    return copy


def _with_every_label(extra: Sequence[Sample], part: Part) -> list[Sample]:
    """Fills in each kind of label that the real samples have and an added one lacks.

    One gap would hide that kind of label from the head, which might then learn in another way than
    it does without the augmenter. The values come from the real samples of the same class, or for
    regression from those with the nearest score.
    """
    by_score = part.task == "regression"
    kinds = [
        kind
        for kind in ("score", "label", "histogram")
        if all(getattr(sample, kind) is not None for sample in part.samples)
    ]

    def target(sample: Sample) -> float:
        return (sample.score if by_score else sample.label) or 0

    @cache
    def typical(value: float) -> Sample:
        nearest = min(abs(target(sample) - value) for sample in part.samples)
        peers = [sample for sample in part.samples if abs(target(sample) - value) == nearest]
        histograms = [peer.histogram for peer in peers if peer.histogram]
        return replace(
            peers[0],
            score=fmean(peer.score or 0 for peer in peers),
            label=min(multimode(peer.label or 0 for peer in peers)),
            histogram=tuple(map(fmean, zip(*histograms, strict=True))),
        )

    def completed(sample: Sample) -> Sample:
        gaps = [kind for kind in kinds if getattr(sample, kind) is None]
        return replace(sample, **{kind: getattr(typical(target(sample)), kind) for kind in gaps})

    return list(map(completed, extra))
