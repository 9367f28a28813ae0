"""The `project` source: auxiliary faces as the GAN redraws them, with the failures replaced."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from fbpbench.api import Context, Drawn, Notes, Sample, UserError
from fbpbench_gan import projector
from fbpbench_gan.groups import Group, in_turn
from fbpbench_gan.measures import nearest_own
from fbpbench_gan.mixture import emphasis
from fbpbench_gan.networks import Generator
from fbpbench_gan.upscaling import Resizer, Upscaler

FAR_WORSE = 1.5  # times the median distance
COMPARED = 100  # reconstructions, when each is compared with all their targets

Pick = tuple[int, Sample, int]  # a group, a target, and how often that was used before


@dataclass(frozen=True)
class Search:
    steps: int
    tolerance: float
    batch_size: int
    upscaler: Upscaler
    vgg_weights: Path | None
    pixel_weight: float


@dataclass(frozen=True)
class Compared:
    targets: Tensor
    reconstructions: Tensor

    @property
    def sheet(self) -> Tensor:
        """Each target, followed by its reconstruction."""
        return torch.stack([self.targets, self.reconstructions], 1).flatten(0, 1)

    def record(self) -> dict[str, int]:
        own = nearest_own(self.reconstructions, self.targets)
        return {"n_compared": len(self.targets), "n_nearest_own": own}


@dataclass(frozen=True)
class Reconstructor:
    search: Search
    generator: Generator
    context: Context

    def __call__(self, picks: Sequence[Pick]) -> list[Drawn]:
        def draw(seeds: Mapping[int, int]) -> Iterator[tuple[int, Tensor, Notes]]:
            rows = list(seeds)
            targets = (
                projector.Target(self.target(picks[n][1].image), picks[n][0], seeds[n])
                for n in rows
            )
            for found in self._projector(targets):
                notes = {"distance": found.distance, "steps": found.steps}
                yield rows[found.index], found.pixels, notes

        settings = "project", 1, *vars(self.search).values()
        keys = [(*settings, group, target.image, repeat) for group, target, repeat in picks]
        return self.context.synthesise(self.generator, keys, draw)

    def target(self, image: Path) -> Tensor:
        return self._resize(self.context.image(image))

    def compared(self, picks: Sequence[Pick], drawn: Sequence[Drawn]) -> Compared:
        """Each target counts once, even if it was used again or is in two files."""
        pairs = [
            (self.target(pick[1].image), self.context.image(found.image))
            for pick, found in zip(picks, drawn, strict=True)
        ]
        distinct = {target.numpy().tobytes(): (target, found) for target, found in pairs}
        targets, images = zip(*list(distinct.values())[:COMPARED], strict=True)
        return Compared(torch.stack(targets), torch.stack(images))

    @cached_property
    def _resize(self) -> Resizer:
        return Resizer(self.generator.shape.size, self.search.upscaler)

    @cached_property
    def _projector(self) -> projector.Projector:
        from fbpbench_gan.perception import Vgg  # timm is slow to import

        search, vgg = self.search, Vgg(self.search.vgg_weights).to(self.context.device)
        size = self.generator.shape.size
        scales = emphasis(size).to(self.context.device) * math.sqrt(search.pixel_weight / 3) / size

        def embed(images: Tensor) -> Tensor:
            with self.context.autocast():
                features = vgg.forward(images)
            if not search.pixel_weight:
                return features
            return torch.cat([features, (images * scales).flatten(1)], 1)

        return projector.Projector(
            self.generator, embed, search.steps, search.tolerance, search.batch_size
        )


def sound_reconstructions(
    pools: Sequence[Group], added: Sequence[int], reconstruct: Callable[[list[Pick]], list[Drawn]]
) -> tuple[list[Pick], list[Drawn], int]:
    """Reconstructs `added[n]` faces of pool n, and counts those that were dropped. A face whose
    reconstruction fails, or is far worse than the rest, gives way to the pool's next face."""
    queues, dropped, limit = [list(pool.members) for pool in pools], 0, None
    while True:
        for pool, queue, count in zip(pools, queues, added, strict=True):
            if count and not queue:
                raise UserError(
                    f"Every reconstruction for {pool.name} failed or was far worse than the rest. "
                    "Train the GAN longer, or set augmenter.source=sample."
                )
        picks = [(g, *use) for g, queue in enumerate(queues) for use in in_turn(queue, added[g])]
        drawn = reconstruct(picks)
        distances = [image.notes["distance"] for image in drawn]
        if limit is None:
            limit = FAR_WORSE * median(list(filter(math.isfinite, distances)) or [0])
        bad = [pick[1].id for pick, d in zip(picks, distances, strict=True) if not d <= limit]
        if not bad:
            return picks, drawn, dropped
        dropped += len(bad)
        queues = [[target for target in queue if target.id not in bad] for queue in queues]
