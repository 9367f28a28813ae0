"""What a run was made with. A stored run is reused only while its stamp still holds."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Stamp = Mapping[str, Any]
"""Hashes of the source and the weights, and under `probe` a sketch of each backbone's output."""

TOLERANCE = 1e-4


def alike(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether two sketches differ by no more than rounding does from one machine to the next."""
    return len(first) == len(second) and math.dist(first, second) <= TOLERANCE * math.hypot(*first)


def changes(stored: Stamp, current: Stamp) -> list[str]:
    changed = [key for key in current if key != "probe" and stored.get(key) != current[key]]
    if not changed and not alike(stored.get("probe", ()), current["probe"]):
        return ["the backbone's output"]
    return changed
