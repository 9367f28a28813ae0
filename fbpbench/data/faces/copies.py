"""Recognises a photo that was mirrored, turned or cropped, by the detail of its aligned face."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from fbpbench.data import images
from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.images import Pinned
from fbpbench.data.neighbours import close_pairs, has_close
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.shards import Rows, Shards

_SIDE, _LENGTH = 24, 512
# A correlation. In SCUT-FBP5500, copies reach 0.97 or more, and two people stay under 0.94.
_ALIKE = 0.95 * _LENGTH**2


def copied_faces(files: Mapping[str, Pinned], cache: Cache) -> list[tuple[str, str]]:
    """The pairs of names whose faces come from one photograph."""
    names = sorted(files)
    pairs = close_pairs(_with_mirrors(_patterns([files[name] for name in names], cache)), _ALIKE)
    numbers = (sorted(row % len(names) for row in pair) for pair in pairs)
    return sorted({(names[a], names[b]) for a, b in numbers if a != b})


def faces_among(files: Sequence[Pinned], others: Sequence[Pinned], cache: Cache) -> list[bool]:
    """For each file, whether one of the others has its face, from the same photograph."""
    guarded = _with_mirrors(_patterns(others, cache))
    return has_close(_patterns(files, cache).flatten(1), guarded, _ALIKE).tolist()


def _patterns(files: Sequence[Pinned], cache: Cache) -> Tensor:
    store = Shards(cache.path("faces", code_digest(detect, _pattern)))
    by_key = {file.digest: file for file in files}

    def compute(keys: Sequence[str]) -> Iterator[Rows]:
        rows = images.ahead(lambda key: _pattern(by_key[key], faces[key]), keys)
        return (([key], row[None]) for key, row in zip(keys, rows, strict=True))

    missing = store.missing(by_key)
    faces = dict(zip(missing, detect([by_key[key] for key in missing], cache), strict=True))
    store.fill(missing, compute, "Comparing faces")
    return store.rows([file.digest for file in files]).view(len(files), _SIDE, _SIDE)


def _pattern(file: Pinned, face: Detection) -> Tensor:
    """The fine detail between the brows and the mouth, free of lighting and contrast, as a vector
    of a fixed length. Hair and background are left out, since many photos share those."""
    from scipy.ndimage import gaussian_filter  # slow to import

    if not face.count:
        return torch.zeros(_SIDE, _SIDE, dtype=torch.int8)
    grey = images.decode(file).convert("L")
    inner = np.asarray(face.square.part(0.24 + 0.32j, 0.52).cut(grey, 2 * _SIDE), float)
    detail = gaussian_filter(inner, 1.1) - gaussian_filter(inner, 4)
    detail /= np.sqrt(gaussian_filter(detail**2, 5)) + 2
    detail = detail.reshape(_SIDE, 2, _SIDE, 2).mean((1, 3))
    detail -= detail.mean()
    scaled = detail * _LENGTH / (np.linalg.norm(detail) + 1e-9)
    return torch.from_numpy(scaled.round().clip(-127, 127).astype(np.int8))


def _with_mirrors(patterns: Tensor) -> Tensor:
    return torch.cat([patterns, patterns.flip(2)]).flatten(1)
