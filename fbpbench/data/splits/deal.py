"""Deals samples into stratified, grouped folds.

The deal depends on ids and hashes alone, not on row order or a library's random numbers, so a
generated split has the same fingerprint on every machine and in every year.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fbpbench.api import Sample
from fbpbench.storage.files import digest


def deal(
    strata: Mapping[str, int], groups: Mapping[str, str], folds: int, salt: object
) -> dict[str, int]:
    """A fold from 1 for each id. Each group, largest first, goes where its strata are scarcest."""
    members = defaultdict(list)
    for name in strata:
        members[groups[name]].append(name)
    held = {stratum: [0] * folds for stratum in set(strata.values())}
    sizes, dealt = [0] * folds, {}
    for group in sorted(members, key=lambda group: (-len(members[group]), digest(salt, group))):
        counts = [held[strata[name]] for name in members[group]]
        alike = map(sum, zip(*counts, strict=True))
        _, _, fold = min(zip(alike, sizes, range(folds), strict=True))
        sizes[fold] += len(counts)
        for name, count in zip(members[group], counts, strict=True):
            count[fold] += 1
            dealt[name] = fold + 1
    return dealt


def share(
    strata: Mapping[str, int], groups: Mapping[str, str], fraction: float, salt: object
) -> set[str]:
    """The ids of whole groups, taken in a fixed order in which each stratum is spread evenly."""
    members, by_stratum = defaultdict(list), defaultdict(list)
    for name in strata:
        members[groups[name]].append(name)
    for group in sorted(members, key=lambda group: digest(salt, group)):
        by_stratum[strata[members[group][0]]].append(group)
    places = {g: (n + 0.5) / len(own) for own in by_stratum.values() for n, g in enumerate(own)}
    taken: set[str] = set()
    for group in sorted(places, key=places.__getitem__):
        if len(taken) >= round(fraction * len(strata)):
            break
        taken.update(members[group])
    return taken


def strata(samples: Sequence[Sample], by_class: bool) -> dict[str, int]:
    """Each sample's class, or else the decile of its score."""
    if by_class:
        return {sample.id: sample.label or 0 for sample in samples}
    scores = sorted(sample.score or 0 for sample in samples)
    return {s.id: 10 * bisect_left(scores, s.score or 0) // len(scores) for s in samples}
