"""Adds an augmenter's samples to a training part, keeping test and validation images out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

from fbpbench.api import Augmenter, Context, Part, Plan, Sample, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.data import duplicates
from fbpbench.data.images import Pinned
from fbpbench.data.load import LoadedDataset
from fbpbench.errors import blaming, indented_list
from fbpbench.results.result import GENERATOR_CAVEAT
from fbpbench.training import model_files
from fbpbench.training.context import RunContext
from fbpbench.training.extra_samples import extra_samples
from fbpbench.training.labels import TrainingSet, origins, training_set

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
                f"{self.augmenter.title} added copies of test images, which are left out: {left_out}."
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
