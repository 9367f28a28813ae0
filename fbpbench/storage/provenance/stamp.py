"""A run's stamp says what it was made with. A stored run is reused only while that is unchanged."""

import math
from collections.abc import Mapping, Sequence

Stamp = Mapping[str, str | list[float]]
"""Hashes of the code and the weights, the hardware, and sketches of what the plugins compute."""

NUMERICS = 1
"""The edition of fbpbench's arithmetic. It is raised whenever a change to the harness or to a
built-in plugin changes predictions, and `tests/test_numerics.py` fails until it is."""
TOLERANCE = 1e-4


def alike(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two vectors differ by no more than rounding does from one machine to the next."""
    return len(first) == len(second) and math.dist(first, second) <= TOLERANCE * math.hypot(*first)


def changes(stored: Stamp, current: Stamp) -> list[str]:
    """The names of the parts of `current` that `stored` does not match."""
    hashes, sketches = [], []
    for key, now in current.items():
        before = stored.get(key)
        if isinstance(now, str) and before != now:
            hashes.append(key.removeprefix("own "))
        elif isinstance(now, list) and not (isinstance(before, list) and alike(before, now)):
            sketches.append("the backbone's output" if key == "probe" else key)
    return list(dict.fromkeys(hashes)) or sketches
