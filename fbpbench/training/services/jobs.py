"""Trains the models that plugins ask for, such as a DiT or a GAN, and caches them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fbpbench.api import Context, ImageFile, Job, Trainer
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.hardware import Hardware
from fbpbench.storage import costs, tensors
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.behaviour import observe
from fbpbench.storage.provenance.code import Code, code_digest
from fbpbench.training.loop.steps import take_steps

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
    pin: Callable[[ImageFile], decoding.Pinned]
    context: Context
    _replayed: dict[str, str] = field(default_factory=dict)

    def identity(self, job: Job) -> str:
        """A hash of the job's settings and data. Users' folders hold it, so it must not change."""
        data = [self.pin(image).digest for image in job.images], list(job.labels)
        return digest(job.name, job.version, dict(job.settings), job.steps, job.seed, data)

    def keyed(self, job: Job) -> KeyedJob:
        code, identity = Code([job.start]), self.identity(job)
        ours = code_digest(Jobs, take_steps, Hardware, decoding.batches)
        key = digest(identity, code.digest, ours, self.hardware.key)
        if key not in self._replayed and not code.is_built_in:
            self._replayed[key] = observe(partial(self._first_step, job)).key
        return KeyedJob(job, digest(key, self._replayed.get(key)))

    def trained(self, keyed: KeyedJob, context: Context) -> tensors.State:
        """The state of the job's product: from the cache, resumed, or trained now."""
        model, checkpoint = self._files(keyed)
        costs.using(f"Training the {keyed.job.name}", model.parent, [keyed.key])
        with locked(model.with_name(".lock"), f"the {keyed.job.name}"):
            loaded = tensors.load(model)
            if loaded is None:
                with costs.making(model.parent, [keyed.key]):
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

    def _first_step(self, job: Job) -> Tensor:
        """The step's values, and how far it moves the product."""
        with blaming(f"The training of the {job.name}", job.memory_option):
            with self.hardware.seeded(job.name, job.seed):
                trainer = job.start(self.context)
                before = [weight.detach().clone() for weight in trainer.product.parameters()]
                values = list(map(float, trainer.step(0).values()))
            pairs = zip(before, trainer.product.parameters(), strict=True)
            moved = sum(float((new.detach() - old).abs().sum()) for old, new in pairs)
        return torch.tensor([*values, math.log1p(moved)])

    def _files(self, keyed: KeyedJob) -> tuple[Path, Path]:
        folder = self.cache.path("models", keyed.key)
        return folder / "model.safetensors", folder / "checkpoint.safetensors"
