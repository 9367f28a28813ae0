"""Builds the backbones that each split needs, pre-training those that ask."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fbpbench.api import Backbone, Encoder, Job, Sample, UserError
from fbpbench.config.resolve import ConfiguredPlugin
from fbpbench.data import images
from fbpbench.errors import blaming
from fbpbench.storage import tensors
from fbpbench.storage.files import digest
from fbpbench.training import checkpoints
from fbpbench.training.context import RunContext
from fbpbench.training.features import Extractor
from fbpbench.training.probe import probe, sketch


class Encoders:
    """The encoders of one backbone. `train` is always a split's real training samples, so a run
    shares its pre-training with its augmented twin."""

    def __init__(self, backbone: ConfiguredPlugin[Backbone], context: RunContext) -> None:
        self.backbone, self.context = backbone, context
        self._latest: tuple[Path, Extractor] | None = None

    def job(self, train: Sequence[Sample]) -> Job | None:
        with blaming(self.backbone.title):
            return self.backbone.plugin.pretraining([s.image for s in train], self.context)

    def fresh(self, train: Sequence[Sample], seed: int) -> Encoder:
        encoder = self._built(seed)
        if job := self.job(train):
            load_weights(encoder, self.context.train(job), f"The trained {job.name}")
        return encoder

    def frozen(self, train: Sequence[Sample]) -> Extractor:
        """One encoder serves every seed, and every split too unless it pre-trains itself."""
        folder = self.feature_folder(train)
        if self._latest is None or self._latest[0] != folder:
            extractor = Extractor(self.fresh(train, 0), self.backbone.name, folder, self.context)
            self._latest = folder, extractor
        return self._latest[1]

    def feature_folder(self, train: Sequence[Sample]) -> Path:
        return feature_folder(
            self.backbone.record, self.backbone.source, self.job(train), self.context
        )

    def starting_point(self, train: Sequence[Sample], frozen: bool) -> tuple[str, list[float]]:
        """A hash of the weights and a sketch of the output, before any training here."""
        if frozen and self.job(train) is None:
            return self.frozen(train).weights, self.frozen(train).sketch
        encoder = self._built(0)
        weights = tensors.state_digest(encoder.module.state_dict())
        return weights, sketch(probe(encoder, self.backbone.name))

    def _built(self, seed: int) -> Encoder:
        with self.context.hardware.seeded("backbone", seed), blaming(self.backbone.title):
            encoder = self.backbone.plugin.build()
        if saved := self.backbone.plugin.saved_weights():
            load_weights(encoder, checkpoints.load(saved).state, str(saved))
        return encoder


def feature_folder(
    record: Mapping[str, Any], source: str, job: Job | None, context: RunContext
) -> Path:
    key = digest((record, source, job and context.key(job)), context.hardware.key, images.VERSION)
    return context.cache.path("features", key)


def load_weights(encoder: Encoder, state: tensors.State, source: str) -> None:
    try:
        encoder.module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{source} does not fit the backbone: {cause}") from error
