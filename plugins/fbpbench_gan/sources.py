"""Where the added images come from. Each function gives `added[n]` samples for group n."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median

import torch
from torch import Tensor

from fbpbench.api import Context, Notes, Sample
from fbpbench_gan.groups import Group, in_turn
from fbpbench_gan.networks import Generator
from fbpbench_gan.reconstruction import Reconstructor, sound_reconstructions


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
    reconstruct.context.record(
        {
            "n_dropped": dropped,
            "n_repeated": sum(repeat > 0 for _, _, repeat in picks),
            "upscaler": reconstruct.search.upscaler,
            **{f"median_{name}": value for name, value in medians.items()},
        }
    )
    return [
        groups[pick[0]].sample(f"projected-{n}", drawn[n].image) for n, pick in enumerate(picks)
    ]
