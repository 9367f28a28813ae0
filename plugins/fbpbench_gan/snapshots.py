"""What `gan train` keeps along the way: the generator, a sheet of its samples, and its KID."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Job, Trainer, Workshop
from fbpbench_gan.networks import Generator
from fbpbench_gan.perception import Kid

_KID_IMAGES, _BATCH = 1000, 32


class Snapshots:
    """Watches a training. The first snapshot is after one step, and shows where KID began."""

    def __init__(
        self, job: Job, folder: Path, every: float, kid_model: str | None, workshop: Workshop
    ) -> None:
        self.job, self.folder, self.workshop = job, folder / "snapshots", workshop
        self.interval = max(1, round(1000 * every / job.settings["batch_size"]))
        random = torch.Generator().manual_seed(0)
        rows = torch.randperm(len(job.images), generator=random)[:_KID_IMAGES]
        self.classes, self.kid = torch.tensor(job.labels)[rows], None
        if kid_model:
            pixels = workshop.pixels(job.images, job.settings["size"], "lanczos")
            self.kid = Kid(kid_model, (pixels[r] for r in rows.split(_BATCH)), workshop.device)

    def __call__(self, trainer: Trainer, done: int) -> None:
        if done % self.interval and done not in (1, self.job.steps):
            return
        generator, kimg = trainer.product, done * self.job.settings["batch_size"] / 1000
        assert isinstance(generator, Generator)
        folder = self.folder / f"step{done:07}"
        report = {"kid": self.kid(_batches(generator, self.classes, 0, 1)) if self.kid else None}
        so_far = replace(self.job, settings={**self.job.settings, "kimg": kimg}, steps=done)
        self.workshop.snapshot(so_far, trainer, folder, report)
        self.workshop.save_sheet(sample_rows(generator, 10, 0, 1), folder / "samples.png", 10)

    def lines(self) -> Iterator[str]:
        for file in sorted(self.folder.glob("*/training.json")):
            note = json.loads(file.read_bytes())
            kid = "" if note["kid"] is None else f", KID {note['kid']:.4g}"
            yield f"{file.parent}: {note['settings']['kimg']:g} kimg{kid}"


def sample_rows(generator: Generator, columns: int, seed: int, truncation: float) -> Tensor:
    """The images of a sheet that has a row for each group."""
    classes = torch.arange(generator.shape.n_classes).repeat_interleave(columns)
    return torch.cat(list(_batches(generator, classes, seed, truncation)))


def _batches(
    generator: Generator, classes: Tensor, seed: int, truncation: float
) -> Iterator[Tensor]:
    random = torch.Generator().manual_seed(seed)
    return (generator.sample(batch, random, truncation) for batch in classes.split(_BATCH))
