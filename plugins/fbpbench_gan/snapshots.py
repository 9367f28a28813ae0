"""What `gan train` keeps along the way: the generator, sheets of its images, and its measures."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fbpbench.api import Job, Trainer, Workshop
from fbpbench_gan.groups import Group
from fbpbench_gan.measures import Judge
from fbpbench_gan.networks import Generator
from fbpbench_gan.options import GanOptions
from fbpbench_gan.perception import Kid
from fbpbench_gan.projector import COMPARED
from fbpbench_gan.samples import sample_rows, samples

_KID_IMAGES, _BATCH = 1000, 32


class Snapshots:
    """Watches a training. The first snapshot is after one step, and shows where KID began.

    The later ones also reconstruct some faces of `pools`, the auxiliary dataset's groups.
    """

    def __init__(
        self,
        options: GanOptions,
        job: Job,
        pools: Sequence[Group],
        folder: Path,
        every: float,
        kid_model: str | None,
        workshop: Workshop,
    ) -> None:
        self.options, self.job, self.workshop = options, job, workshop
        self.folder = folder / "snapshots"
        self.interval = max(1, round(1000 * every / options.batch_size))
        random = torch.Generator().manual_seed(0)
        rows = torch.randperm(len(job.images), generator=random)[:_KID_IMAGES]
        self.classes, self.kid = torch.tensor(job.labels)[rows], None
        pixels = workshop.pixels(job.images, options.size, "lanczos")
        self.judge = Judge(pixels, job.labels)
        if kid_model:
            self.kid = Kid(kid_model, (pixels[r] for r in rows.split(_BATCH)), workshop.device)
        picks = [(n, sample, 0) for n, pool in enumerate(pools) for sample in pool.members]
        self.picks = [picks[n] for n in torch.randperm(len(picks), generator=random)[:COMPARED]]

    def __call__(self, trainer: Trainer, done: int) -> None:
        if done % self.interval and done not in (1, self.job.steps):
            return
        generator, kimg = trainer.product, done * self.options.batch_size / 1000
        assert isinstance(generator, Generator)
        folder = self.folder / f"step{done:07}"
        report = self.judge(generator).record()
        report["kid"] = self.kid(samples(generator, self.classes)) if self.kid else None
        self.workshop.save_sheet(sample_rows(generator, 10), folder / "samples.png", 10)
        if self.picks and done > 1:
            reconstruct = self.options.reconstructor(generator, self.workshop)
            compared = reconstruct.compared(self.picks, reconstruct(self.picks))
            self.workshop.save_sheet(compared.sheet, folder / "reconstructions.png", 20)
            report |= compared.record()
        so_far = replace(self.job, settings={**self.job.settings, "kimg": kimg}, steps=done)
        self.workshop.snapshot(so_far, trainer, folder, report)

    def lines(self) -> Iterator[str]:
        for file in sorted(self.folder.glob("*/training.json")):
            note = json.loads(file.read_bytes())
            kid = "" if note["kid"] is None else f", KID {note['kid']:.4g}"
            yield f"{file.parent}: {note['settings']['kimg']:g} kimg{kid}"
            yield from (f"  {line}" for line in in_words(note))


def in_words(measures: Mapping[str, Any]) -> Iterator[str]:
    """A line for each measure that is there."""

    def listed(means: Sequence[float | None]) -> str:
        return " ".join("-" if mean is None else f"{mean:.2f}" for mean in means)

    if "ordered" in measures:
        order = "in order" if measures["ordered"] else "out of order"
        drawn, real = listed(measures["judged_drawn"]), listed(measures["judged_real"])
        yield f"The judge puts the groups {order}: {drawn} (real faces: {real})."
        yield f"A classifier tells them from real ones with accuracy {measures['told_apart']:.1%}."
    if "n_compared" in measures:
        counts = "{n_nearest_own} of {n_compared}".format_map(measures)
        yield f"Reconstructions that are nearest to their own target: {counts}."
