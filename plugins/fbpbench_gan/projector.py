"""FBP-GAN's Algorithm 1: the w and the noise maps from which the generator draws a given face.

`Projector` searches for them. `Reconstructor` gives it image files, and caches what it finds.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fbpbench.api import Context, Drawn, Notes, Sample, UserError
from fbpbench_gan.groups import Group, in_turn
from fbpbench_gan.measures import nearest_own
from fbpbench_gan.mixture import Mixture, emphasis
from fbpbench_gan.networks import Generator
from fbpbench_gan.samples import as_pixels, draw_w
from fbpbench_gan.upscaling import Resizer, Upscaler

_RATE, _WARM_UP, _BETAS = 0.1, 0.05, (0.9, 0.999)
_NOISE_WEIGHT = 1e5
_CALM_STEPS = 10
_FAR_WORSE = 1.5  # times the median distance
COMPARED = 100  # reconstructions, when each is compared with all their targets

Pick = tuple[int, Sample, int]  # a group, a target, and how often that was used before


@dataclass(frozen=True)
class Target:
    pixels: Tensor
    """uint8 (3, size, size)."""
    group: int
    seed: int


@dataclass(frozen=True)
class Reconstruction:
    index: int
    pixels: Tensor
    distance: float
    """Infinite if the search failed."""
    steps: int


@dataclass(frozen=True)
class Projector:
    generator: Generator
    embed: Callable[[Tensor], Tensor]
    """From images in −1..1 to vectors whose squared distance is to be small."""
    steps: int
    tolerance: float
    batch_size: int

    def __call__(self, targets: Iterable[Target]) -> Iterator[Reconstruction]:
        """Yields each as it finishes, and gives its place in the batch to the next.

        Kernels round differently at each batch size. With one size, a reconstruction does not
        depend on which others were missing from the cache.
        """
        means = [self._mean_w(group) for group in range(self.generator.shape.n_classes)]
        waiting = (self._begin(n, t, means[t.group]) for n, t in enumerate(targets))
        batch: list[_Search] = []
        while True:
            while len(batch) < self.batch_size and (search := next(waiting, None)):
                batch.append(search)
            if not batch:
                return
            yield from self._step(batch)
            batch = [search for search in batch if not search.finished]

    @torch.no_grad()
    def _mean_w(self, group: int) -> Tensor:
        random = torch.Generator().manual_seed(0)
        return draw_w(self.generator, torch.full((2000,), group), random).mean(0)

    @torch.no_grad()
    def _begin(self, index: int, target: Target, w: Tensor) -> "_Search":
        noise = self.generator.noise(1, torch.Generator().manual_seed(target.seed))
        image = target.pixels[None].to(w.device) / 127.5 - 1
        if isinstance(self.generator.mapping, Mixture):  # it can tell an image's own w
            w = self.generator.mapping.encode(image)[0]
        values = torch.cat([w, *(maps.flatten() for maps in noise)])
        return _Search(index, self.embed(image)[0], pad(values[None], (0, 0, 0, 2)))

    def _split(self, values: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Views of w and of each noise map in rows (B, all of them)."""
        sizes = self.generator.noise_sizes
        w, *noise = values.split([self.generator.shape.latent, *(n * n for n in sizes)], 1)
        return w, [maps.view(-1, 1, n, n) for maps, n in zip(noise, sizes, strict=True)]

    def _step(self, batch: list["_Search"]) -> list[Reconstruction]:
        full = [batch[n % len(batch)] for n in range(self.batch_size)]
        states = torch.stack([search.state for search in full])
        values = states[:, 0].clone().requires_grad_()
        with torch.enable_grad():
            w, noise = self._split(values)
            images = self.generator(w, noise)
            goals = torch.stack([search.goal for search in full])
            distances = (self.embed(images) - goals).square().sum(1)
            penalties = torch.stack(list(map(autocorrelation, noise))).sum(0)
            losses = distances + _NOISE_WEIGHT * penalties
            (gradients,) = torch.autograd.grad(losses.sum(), values)
        self._descend(states, gradients, [search.step + 1 for search in full])
        done, figures = [], torch.stack([losses, distances], 1).tolist()
        for row, (search, (loss, distance)) in enumerate(zip(batch, figures, strict=False)):
            search.state = states[row]
            search.advance(loss, self.steps, self.tolerance)
            if search.finished:
                distance = distance if math.isfinite(loss) else math.inf
                pixels = as_pixels(images[row].nan_to_num())
                done.append(Reconstruction(search.index, pixels, distance, search.step))
        return done

    def _descend(self, states: Tensor, gradients: Tensor, steps: list[int]) -> None:
        """One step of Adam, in place. torch's Adam cannot give each row its own step number."""
        (values, mean, square), (first, second) = states.unbind(1), _BETAS
        factors = [(self._rate(step) / (1 - first**step), 1 - second**step) for step in steps]
        rates, corrections = states.new_tensor(factors).split(1, 1)
        mean.mul_(first).add_((1 - first) * gradients)
        square.mul_(second).add_((1 - second) * gradients.square())
        values.sub_(rates * mean / ((square / corrections).sqrt() + 1e-8))
        for maps in self._split(values)[1]:
            maps.sub_(maps.mean((2, 3), keepdim=True))
            maps.div_(maps.square().mean((2, 3), keepdim=True).sqrt())

    def _rate(self, step: int) -> float:
        progress = step / self.steps
        return _RATE * min(1, progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2


@dataclass
class _Search:
    """One image's variables, and its own place in the schedule."""

    index: int
    goal: Tensor
    state: Tensor
    """Three rows: w and the noise maps, then Adam's two moments of them."""
    step: int = 0
    finished: bool = False
    losses: deque[float] = field(default_factory=lambda: deque(maxlen=_CALM_STEPS + 1))

    def advance(self, loss: float, steps: int, tolerance: float) -> None:
        self.losses.append(loss)
        self.step += 1
        calm = sum(abs(a - b) < tolerance for a, b in pairwise(self.losses)) == _CALM_STEPS
        self.finished = calm or self.step == steps or not math.isfinite(loss)


def autocorrelation(maps: Tensor) -> Tensor:
    """The squared correlation of neighbours in noise maps (B, 1, n, n), at each scale down to 8.
    Left free, the maps would draw the face themselves."""
    total = sum((maps * maps.roll(1, axis)).mean((1, 2, 3)).square() for axis in (2, 3))
    assert isinstance(total, Tensor)
    return total + autocorrelation(avg_pool2d(maps, 2)) if maps.shape[-1] > 8 else total


@dataclass(frozen=True)
class ProjectorOptions:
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
    options: ProjectorOptions
    generator: Generator
    context: Context

    def __call__(self, picks: Sequence[Pick]) -> list[Drawn]:
        def draw(seeds: Mapping[int, int]) -> Iterator[tuple[int, Tensor, Notes]]:
            rows = list(seeds)
            targets = (Target(self.target(picks[n][1].image), picks[n][0], seeds[n]) for n in rows)
            for found in self._projector(targets):
                notes = {"distance": found.distance, "steps": found.steps}
                yield rows[found.index], found.pixels, notes

        settings = "project", 1, *vars(self.options).values()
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
        return Resizer(self.generator.shape.size, self.options.upscaler)

    @cached_property
    def _projector(self) -> Projector:
        from fbpbench_gan.perception import Vgg  # timm is slow to import

        options, vgg = self.options, Vgg(self.options.vgg_weights).to(self.context.device)
        size = self.generator.shape.size
        scales = emphasis(size).to(self.context.device) * math.sqrt(options.pixel_weight / 3) / size

        def embed(images: Tensor) -> Tensor:
            with self.context.autocast():
                features = vgg.forward(images)
            if not options.pixel_weight:
                return features
            return torch.cat([features, (images * scales).flatten(1)], 1)

        return Projector(
            self.generator, embed, options.steps, options.tolerance, options.batch_size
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
            limit = _FAR_WORSE * median(list(filter(math.isfinite, distances)) or [0])
        bad = [pick[1].id for pick, d in zip(picks, distances, strict=True) if not d <= limit]
        if not bad:
            return picks, drawn, dropped
        dropped += len(bad)
        queues = [[target for target in queue if target.id not in bad] for queue in queues]
