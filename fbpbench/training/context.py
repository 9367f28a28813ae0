"""What the harness lends to augmenters, backbones and trainers: `api.Context`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from fbpbench import progress
from fbpbench.api import Data, Draw, Drawn, ImageFile, Interpolation, Job, Pixels, Trainer
from fbpbench.config.resolve import choose_one
from fbpbench.data import images as image_files
from fbpbench.data.auxiliary import Auxiliary, read_auxiliary
from fbpbench.data.corpus import Corpus, read_corpus
from fbpbench.data.pixel_cache import stored_pixels
from fbpbench.errors import blaming
from fbpbench.storage import tensors
from fbpbench.storage.cache import Cache, locked
from fbpbench.storage.files import content_digest, digest
from fbpbench.training import checkpoints, synthetic
from fbpbench.training.hardware import Hardware
from fbpbench.training.loop import take_steps

if TYPE_CHECKING:
    from accelerate import Accelerator


class RunContext:
    team: "Accelerator | None" = None

    def __init__(
        self,
        hardware: Hardware,
        cache: Cache,
        digests: Mapping[Path, str],
        guarded: Sequence[bytes] = (),
        skip_bad: bool = False,
    ) -> None:
        """`guarded` are the signatures of the evaluated dataset, which no corpus may hold."""
        self.hardware = hardware
        self.cache = cache
        self.corpora: dict[Path, Corpus] = {}
        self.auxiliaries: dict[tuple[str, Path | None], Auxiliary] = {}
        self.recorded: dict[str, Any] = {}
        self._guarded, self._skip_bad = guarded, skip_bad
        self._digests: dict[ImageFile, str] = dict(digests.items())
        self._noted: set[str] = set()
        self._reports: dict[str, dict[str, Any]] = {}

    @property
    def device(self) -> torch.device:
        return self.hardware.device

    def autocast(self) -> AbstractContextManager[object]:
        return self.hardware.autocast()

    def note(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            progress.note(message)

    def record(self, details: Mapping[str, Any]) -> None:
        self.recorded |= details

    def image(self, file: ImageFile) -> Tensor:
        return torch.from_numpy(np.array(image_files.decode(file))).permute(2, 0, 1)

    def pixels(self, images: Sequence[ImageFile], size: int, method: Interpolation) -> Pixels:
        keys = [self.digest(image) for image in images]
        return stored_pixels(images, keys, size, method, self.cache)

    def corpus(self, path: Path) -> Sequence[ImageFile]:
        if path not in self.corpora:
            corpus = self.corpora[path] = read_corpus(path, self._guarded, self.cache)
            self._digests.update(zip(corpus.images, corpus.digests, strict=True))
        return self.corpora[path].images

    def auxiliary(self, dataset: str, path: Path | None) -> Data:
        if (dataset, path) not in self.auxiliaries:
            plugin = choose_one("dataset", dataset, "small", {}).plugin
            found = read_auxiliary(dataset, plugin, path, self._skip_bad, self._guarded, self.cache)
            self.auxiliaries[dataset, path] = found
        return self.auxiliaries[dataset, path].data

    def load(self, path: Path) -> dict[str, Tensor]:
        return checkpoints.load(path).state

    def save_image(self, pixels: Tensor) -> Path:
        return synthetic.by_content(self.cache.path("synthetic", "drawn"), pixels)

    def train(self, job: Job) -> dict[str, Tensor]:
        model, checkpoint = self._files(job)
        with locked(model.with_name(".lock"), f"the {job.name}"):
            loaded = tensors.load(model)
            if loaded is None:
                loaded = self.carry_out(job, checkpoint)
                tensors.save(model, *loaded)
                checkpoint.unlink(missing_ok=True)
        self._reports[self.key(job)] = loaded[1]
        return loaded[0]

    def synthesise(
        self, model: nn.Module, keys: Sequence[Sequence[object]], draw: Draw
    ) -> list[Drawn]:
        maker = tensors.state_digest(model.state_dict()), self.hardware.key, image_files.VERSION
        files = {item for key in keys for item in key if isinstance(item, Path)}
        contents: dict[object, str] = {file: self.digest(file) for file in files}
        names = [digest([contents[x] if isinstance(x, Path) else x for x in key]) for key in keys]
        return synthetic.by_name(self.cache.path("synthetic", digest(maker)), names, draw)

    # The rest is for the harness alone.

    def digest(self, image: ImageFile) -> str:
        """The dataset's files are hashed once; a plugin may rewrite its own."""
        return self._digests.get(image) or content_digest(image)

    def key(self, job: Job) -> str:
        return digest(self.identity(job), self.hardware.key, image_files.VERSION)

    def identity(self, job: Job) -> str:
        data = [self.digest(image) for image in job.images], list(job.labels)
        return digest(job.name, job.version, dict(job.settings), job.steps, job.seed, data)

    def carry_out(
        self,
        job: Job,
        checkpoint: Path,
        lead: bool = True,
        watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    ) -> tuple[tensors.State, dict[str, Any]]:
        """The product's state, and a report of the training."""
        began = time.monotonic()
        with blaming(f"The training of the {job.name}"):
            with self.hardware.seeded(job.name, job.seed):
                trainer = job.start(self)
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

    def report(self, job: Job | None) -> dict[str, Any] | None:
        """The size, time and curve of a job that `train` has seen."""
        return self._reports.get(self.key(job)) if job else None

    def status(self, job: Job) -> str:
        model, checkpoint = self._files(job)
        if model.exists():
            return "cached"
        loaded = tensors.load(checkpoint)
        return f"resumes at step {loaded[1]['done']}" if loaded else "to do"

    def _files(self, job: Job) -> tuple[Path, Path]:
        folder = self.cache.path("models", self.key(job))
        return folder / "model.safetensors", folder / "checkpoint.safetensors"
