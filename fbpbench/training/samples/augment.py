"""Adds an augmenter's samples to a training part, keeping test and validation images out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path
from statistics import fmean, multimode
from typing import Any

from fbpbench.api import Augmenter, Context, Part, Plan, Sample, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.data.images import duplicates
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.load import LoadedDataset
from fbpbench.errors import blaming, indented_list
from fbpbench.results.schema import GENERATOR_CAVEAT
from fbpbench.storage.files import write_bytes
from fbpbench.training import model_files
from fbpbench.training.samples.training_set import TrainingSet, origins, training_set
from fbpbench.training.services.context import RunContext

_PLAN_CAVEAT = "the augmenter cannot do without the validation images"


@dataclass(frozen=True)
class NoAugmenter(Augmenter):
    def plan(self, part: Part, context: Context) -> Plan:
        return Plan(0)

    def augment(self, part: Part, seed: int, context: Context) -> Sequence[Sample]:
        return ()


@dataclass(frozen=True)
class Augmented:
    whole: TrainingSet
    """The training part, with the samples that the augmenter made from it."""
    trial: TrainingSet
    """The same real samples, with added ones that owe nothing to the validation images. A model
    that learns from its rows `inner.fit` can be scored fairly on the validation images."""
    caveat: str | None
    """Why the added samples of `trial` may owe something to the validation images after all."""
    details: Mapping[str, Any]
    """What the result records about the augmentation."""
    signatures: set[bytes]
    """The signatures of the added images."""


@dataclass(frozen=True)
class Augmentation:
    augmenter: ConfiguredPlugin[Augmenter]
    dataset: LoadedDataset
    context: RunContext

    def apply(self, part: Part, plan: Plan, test: Sequence[Sample], seed: int) -> Augmented:
        """`test` serves only to recognise copies of the test images."""
        details = dict(plan.details)
        with self.context.hardware.seeded("augmenter", seed):
            made = extra_samples(self.augmenter, part, seed, self.context.recording_into(details))
        if not made:
            real = training_set(part, (), self.dataset.groups, seed)
            return Augmented(real, real, None, details, set())
        extra = self._unlike(test, made)
        if left_out := len(made) - len(extra):
            details["n_test_copies"] = left_out
            self.context.note(
                f"{self.augmenter.title} added copies of test images. Left out: {left_out}."
            )
        whole = training_set(part, extra, self.dataset.groups, seed)
        for_trial, caveat = self._for_trial(part, plan, whole, seed)
        for_trial = self._unlike([*test, *whole.validation_samples], for_trial)
        trial = training_set(part, for_trial, self.dataset.groups, seed)
        added = list(self._new_files([*extra, *for_trial]).values())
        seen = duplicates.signatures_of(added, self.context.cache, self.dataset.has_faces)
        return Augmented(whole, trial, caveat, details, set(seen))

    def _for_trial(
        self, part: Part, plan: Plan, whole: TrainingSet, seed: int
    ) -> tuple[list[Sample], str | None]:
        """The augmenter runs again without the validation images, so it does not matter whether
        it declares what each sample was made from. A second generator would cost too much."""
        extra = [sample for sample in whole.samples if sample.synthetic]
        if self._generator_saw(whole.validation_samples, plan):
            return extra, GENERATOR_CAVEAT
        rows = (whole.samples[row] for row in whole.inner.fit.tolist())
        smaller = replace(part, samples=tuple(sample for sample in rows if not sample.synthetic))
        lent = self.context.recording_into({})
        try:
            with blaming(self.augmenter.title):
                self.augmenter.plugin.plan(smaller, lent)
        except UserError:  # such as a rare class whose only image validates
            return extra, None if all(map(origins, extra)) else _PLAN_CAVEAT
        with self.context.hardware.seeded("augmenter", seed, "trial"):
            return extra_samples(self.augmenter, smaller, seed, lent), None

    def _generator_saw(self, samples: Sequence[Sample], plan: Plan) -> bool:
        if saved := self.augmenter.plugin.saved_weights():
            seen = {each[: duplicates.WHOLE] for each in model_files.load_checkpoint(saved).seen}
            return any(self.dataset.signatures[sample.id] in seen for sample in samples)
        return plan.job is not None and not {s.image for s in samples}.isdisjoint(plan.job.images)

    def _unlike(self, others: Sequence[Sample], extra: Sequence[Sample]) -> list[Sample]:
        """The added samples that are no copy of one of the others."""
        guard, cache = self.dataset.guard(others), self.context.cache
        if self.context.framing.faces == "aligned":  # a drawn face may be too small to detect
            faces = [self.context.pin(sample.image) for sample in others]
            aligned = duplicates.signatures_of(faces, cache, faces=False)
            guard = replace(guard, signatures=[*guard.signatures, *aligned])
        files = self._new_files(extra)
        copies = set(compress(files, guard.finds(list(files.values()), cache)))
        return [sample for row, sample in enumerate(extra) if row not in copies]

    def _new_files(self, samples: Sequence[Sample]) -> dict[int, Pinned]:
        """The samples' files by row, with each aligned face as the image that it was cut from. A
        training image that is merely repeated is not new, and so stays even if an official split
        parts it from a near copy."""
        files = [self.context.pin(self.context.framing.source(s.image)) for s in samples]
        signed, faults = duplicates.sign({f.digest: f.file for f in files}, self.context.cache)
        if faults:
            names = {file.digest: sample.id for file, sample in zip(files, samples, strict=True)}
            listed = indented_list(f"{names[key]}: {reason}" for key, reason in faults.items())
            raise UserError(f"{self.augmenter.title} returned unreadable images:{listed}")
        return {
            row: file
            for row, (file, sample) in enumerate(zip(files, samples, strict=True))
            if signed[file.digest] not in map(self.dataset.signatures.get, origins(sample))
        }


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
