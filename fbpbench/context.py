"""What the harness lends to augmenters, backbones and trainers: `api.Context`."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fbpbench import images as image_files
from fbpbench import progress, tensors
from fbpbench.api import ImageFile, Interpolation, Job, Pixels, Trainer
from fbpbench.cache import Cache, locked
from fbpbench.corpus import Corpus, read_corpus
from fbpbench.hardware import Hardware
from fbpbench.outputs import blaming
from fbpbench.pixelstore import stored_pixels
from fbpbench.steps import take_steps
from fbpbench.storage import content_digest, digest, replacing


class RunContext:
    def __init__(
        self,
        hardware: Hardware,
        cache: Cache,
        digests: Mapping[Path, str],
        guarded: Sequence[bytes] = (),
    ) -> None:
        """`guarded` are the signatures of the evaluated dataset, which no corpus may hold."""
        self.hardware = hardware
        self.cache = cache
        self.corpora: dict[Path, Corpus] = {}
        self._guarded = guarded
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

    def pixels(self, images: Sequence[ImageFile], size: int, method: Interpolation) -> Pixels:
        keys = [self.digest(image) for image in images]
        return stored_pixels(images, keys, size, method, self.cache)

    def corpus(self, path: Path) -> Sequence[ImageFile]:
        if path not in self.corpora:
            corpus = self.corpora[path] = read_corpus(path, self._guarded, self.cache)
            self._digests.update(zip(corpus.images, corpus.digests, strict=True))
        return self.corpora[path].images

    def save_image(self, pixels: Tensor) -> Path:
        path = self.cache.path("synthetic", "drawn") / f"{tensors.state_digest({'': pixels})}.png"
        if not _decodes(path):
            _write_png(path, pixels)
        return path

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
        self, job: Job, keys: Sequence[Sequence[object]], draw: Callable[[int], Tensor]
    ) -> list[Path]:
        folder = self.cache.path("synthetic", self.key(job))
        paths = [folder / f"{digest(key)[:32]}.png" for key in keys]
        with progress.bar("Drawing images", len(keys)) as advance:
            for index, path in enumerate(paths):
                if not _decodes(path):
                    with self.hardware.seeded(job.name, job.seed, keys[index]):
                        _write_png(path, draw(index))
                advance(1)
        return paths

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


def _write_png(path: Path, pixels: Tensor) -> None:
    with replacing(path) as temporary:
        Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy()).save(temporary, "PNG")


def _decodes(path: Path) -> bool:
    with suppress(image_files.UnreadableImage):
        return bool(image_files.decode(path))
    return False
