"""Where the added images come from. Each function gives `added[n]` samples for group n."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import pad

from fbpbench.api import Context, Job, Notes, Sample
from fbpbench_gan.groups import Group, in_turn
from fbpbench_gan.measures import Judge, sample_rows
from fbpbench_gan.networks import Generator
from fbpbench_gan.reconstruction import Reconstructor, sound_reconstructions

_COLUMNS = 10


def repeated(groups: Sequence[Group], added: Sequence[int]) -> list[Sample]:
    uses = (u for g, n in zip(groups, added, strict=True) for u in in_turn(g.shuffled().members, n))
    return [replace(real, id=f"{real.id}#{repeat}", copy_of=real.id) for real, repeat in uses]


def borrowed(
    groups: Sequence[Group], added: Sequence[int], pools: Sequence[Group], context: Context
) -> list[Sample]:
    picks = [
        (group, *use)
        for group, pool in enumerate(pools)
        for use in in_turn(pool.shuffled().members, added[group])
    ]
    context.record({"n_repeated": sum(repeat > 0 for _, _, repeat in picks)})
    return [
        groups[group].sample(f"auxiliary-{n}", s.image) for n, (group, s, _) in enumerate(picks)
    ]


def sampled(
    groups: Sequence[Group], added: Sequence[int], generator: Generator, seed: int, context: Context
) -> list[Sample]:
    """An image's key also seeds it. A smaller plan's keys are among a larger one's, so plans share
    their images."""
    places = [(group, n) for group, count in enumerate(added) for n in range(count)]

    def draw(seeds: Mapping[int, int]) -> Iterator[tuple[int, Tensor, Notes]]:
        for index, own in seeds.items():
            label, random = torch.tensor([places[index][0]]), torch.Generator().manual_seed(own)
            yield index, generator.sample(label, random)[0], {}

    keys = [("sample", 1, seed, *place) for place in places]
    pairs = zip(places, context.synthesise(generator, keys, draw), strict=True)
    return [groups[group].sample(f"gan-{group}-{n}", drawn.image) for (group, n), drawn in pairs]


def projected(
    groups: Sequence[Group],
    added: Sequence[int],
    pools: Sequence[Group],
    reconstruct: Reconstructor,
) -> list[Sample]:
    shuffled = [pool.shuffled() for pool in pools]
    picks, drawn, dropped = sound_reconstructions(shuffled, added, reconstruct)
    medians = {k: median(image.notes[k] for image in drawn) for k in ("distance", "steps")}
    compared = reconstruct.compared(picks, drawn)
    reconstruct.context.record(
        {
            **compared.record(),
            "reconstruction_sheet": _cached_sheet(compared.sheet[:60], reconstruct.context),
            "n_dropped": dropped,
            "n_repeated": sum(repeat > 0 for _, _, repeat in picks),
            "upscaler": reconstruct.search.upscaler,
            **{f"median_{name}": value for name, value in medians.items()},
        }
    )
    return [
        groups[pick[0]].sample(f"projected-{n}", drawn[n].image) for n, pick in enumerate(picks)
    ]


def record_measures(generator: Generator, job: Job, context: Context) -> None:
    """Keeps in the result what a judge of the job's real images makes of the generator."""
    judge = Judge(context.pixels(job.images, generator.shape.size, "lanczos"), job.labels)
    sheet = _cached_sheet(sample_rows(generator, _COLUMNS), context)
    context.record(judge(generator).record() | {"sample_sheet": sheet})


def _cached_sheet(images: Tensor, context: Context) -> str:
    """A result holds no pixel, so it gets only the name under which the cache keeps the sheet."""
    rows = pad(images, (0, 0) * 3 + (0, -len(images) % _COLUMNS), value=255).split(_COLUMNS)
    return context.save_image(torch.cat([torch.cat(list(row), 2) for row in rows], 1)).stem
