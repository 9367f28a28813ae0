"""SCUT-FBP5500's landmark files: a little-endian count, then that many pairs of float32 x and y."""

import math
import struct
from pathlib import Path

from fbpbench.api import UserError


def read_landmarks(file: Path) -> tuple[tuple[float, float], ...] | None:
    """None for a file that lists no points, as one of the official release's does."""
    content = file.read_bytes()
    count = int.from_bytes(content[:4], "little")
    if len(content) == 4 + 8 * count:
        points = tuple(struct.iter_unpack("<2f", content[4:]))
        if all(math.isfinite(value) for point in points for value in point):
            return points or None
    raise UserError(f"{file} is damaged. Restore it from the official zip.")
