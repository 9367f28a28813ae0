"""Builds the backbone that each split needs, pre-training it if it asks."""

from collections.abc import Sequence
from pathlib import Path

from fbpbench import images, tensors
from fbpbench.api import Backbone, Encoder, Job, Sample
from fbpbench.config import Choice
from fbpbench.context import RunContext
from fbpbench.features import Extractor
from fbpbench.storage import digest


class Encoders:
    def __init__(self, backbone: Choice[Backbone], context: RunContext) -> None:
        self.backbone, self.context = backbone, context
        self._latest: tuple[Path, Extractor] | None = None

    def job(self, train: Sequence[Sample]) -> Job | None:
        """Pre-training sees real images only, so a run shares it with its augmented twin."""
        return self.backbone.plugin.pretraining([sample.image for sample in train])

    def fresh(self, job: Job | None, seed: int) -> Encoder:
        with self.context.hardware.seeded("backbone", seed):
            encoder = self.backbone.plugin.build()
        if job:
            encoder.module.load_state_dict(self.context.train(job))
        return encoder

    def frozen(self, job: Job | None) -> Extractor:
        """One encoder serves every seed, and every split too unless it pre-trains itself."""
        folder = self.feature_folder(job)
        if self._latest is None or self._latest[0] != folder:
            extractor = Extractor(self.fresh(job, 0), self.backbone.name, folder, self.context)
            self._latest = folder, extractor
        return self._latest[1]

    def feature_folder(self, job: Job | None) -> Path:
        plugin = self.backbone.record, self.backbone.source, job and self.context.key(job)
        key = digest(plugin, self.context.hardware.key, images.VERSION)
        return self.context.cache.path("features", key)

    def starting_weights(self, job: Job | None, frozen: bool) -> str:
        """A hash of the weights that the backbone brings, before any training here."""
        if frozen and job is None:
            return self.frozen(None).weights[:16]
        return tensors.state_digest(self.fresh(None, 0).module.state_dict())[:16]
