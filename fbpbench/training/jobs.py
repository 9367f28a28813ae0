"""Trains the models that plugins ask for, such as a DiT or a GAN, and caches them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fbpbench.api import Context, ImageFile, Job, Trainer
from fbpbench.data import images
from fbpbench.errors import blaming
from fbpbench.storage import tensors
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.code import Reach, code_digest
from fbpbench.training.hardware import Hardware
from fbpbench.training.loop import take_steps

Report = dict[str, Any]
"""The size, time and curve of a training."""


@dataclass(frozen=True)
class KeyedJob:
    job: Job
    key: str
    """A hash of all that decides the model: settings, data, training code and hardware."""


@dataclass(frozen=True)
class Jobs:
    hardware: Hardware
    cache: Cache
    pin: Callable[[ImageFile], images.Pinned]

    def identity(self, job: Job) -> str:
        """A hash of the job's settings and data. Users' folders hold it, so it must not change."""
        data = [self.pin(image).digest for image in job.images], list(job.labels)
        return digest(job.name, job.version, dict(job.settings), job.steps, job.seed, data)

    def keyed(self, job: Job) -> KeyedJob:
        own = Reach([job.start], code_only=True).digest
        ours = code_digest(Jobs.carry_out, Hardware, images.batches)
        return KeyedJob(job, digest(self.identity(job), own, ours, self.hardware.key))

    def trained(self, keyed: KeyedJob, context: Context) -> tensors.State:
        """The state of the job's product: from the cache, resumed, or trained now."""
        model, checkpoint = self._files(keyed)
        with locked(model.with_name(".lock"), f"the {keyed.job.name}"):
            loaded = tensors.load(model)
            if loaded is None:
                loaded = self.carry_out(keyed.job, context, checkpoint)
                tensors.save(model, *loaded)
                checkpoint.unlink(missing_ok=True)
        return loaded[0]

    def report(self, keyed: KeyedJob) -> Report | None:
        """None if the job has not been trained."""
        return tensors.read_note(self._files(keyed)[0])

    def status(self, keyed: KeyedJob) -> str:
        if self.report(keyed):
            return "cached"
        note = tensors.read_note(self._files(keyed)[1])
        return f"resumes at step {note['done']}" if note else "to do"

    def carry_out(
        self,
        job: Job,
        context: Context,
        checkpoint: Path,
        lead: bool = True,
        watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    ) -> tuple[tensors.State, Report]:
        began = time.monotonic()
        with blaming(f"The training of the {job.name}", job.memory_option):
            with self.hardware.seeded(job.name, job.seed):
                trainer = job.start(context)
            curve = take_steps(
                trainer,
                job.steps,
                label=f"Training the {job.name}",
                stage=(job.name, job.seed),
                hardware=self.hardware,
                checkpoint=checkpoint,
                lead=lead,
                watch=watch,
            )
        report = {"n_images": len(job.images), "steps": job.steps, "curve": curve}
        report["seconds"] = round(time.monotonic() - began, 1)
        return {name: t.cpu() for name, t in trainer.product.state_dict().items()}, report

    def _files(self, keyed: KeyedJob) -> tuple[Path, Path]:
        folder = self.cache.path("models", keyed.key)
        return folder / "model.safetensors", folder / "checkpoint.safetensors"
