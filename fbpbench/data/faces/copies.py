"""Recognises a photo that was mirrored, turned, stretched or cropped, by the detail of its face.

Faces that look roughly alike are laid exactly over each other. Only those from one photograph then
agree in their fine detail.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, grid_sample

from fbpbench.data.faces.detection import Detection, detect
from fbpbench.data.faces.geometry import DETAIL_LENGTH, DETAIL_SIDE, MIDDLE, Square, fine_detail
from fbpbench.data.faces.upright import face_details
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.neighbours import close_pairs, pairs_between
from fbpbench.data.images.pixel_cache import cached_rows
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest

# Correlations, before and after two faces are laid over each other. In SCUT-FBP5500, copies then
# reach 0.99, and two people stay under 0.94.
_ROUGHLY, _SAME = 0.8, 0.96
_RIM = 2  # this much of a face's detail may be moved out of view, and is not compared


def copied_faces(files: Mapping[str, Pinned], cache: Cache) -> list[tuple[str, str]]:
    """The pairs of names whose faces come from one photograph."""
    names = sorted(files)
    details = _with_mirrors(face_details([files[name] for name in names], cache))
    # Two mirror images say no more than the two faces do.
    alike = [(a, b) for a, b in close_pairs(details, _ROUGHLY * DETAIL_LENGTH**2) if a < len(names)]
    return _named(names, _confirmed(details, details, torch.tensor(alike).view(-1, 2)).tolist())


def faces_among(details: Tensor, others: Tensor) -> set[int]:
    """The rows of `details` that come from the same photograph as one of the others."""
    others = _with_mirrors(others)
    tiles = pairs_between(details, others, _ROUGHLY * DETAIL_LENGTH**2)
    return {row for alike in tiles for row, _ in _confirmed(details, others, alike).tolist()}


def _confirmed(details: Tensor, others: Tensor, pairs: Tensor) -> Tensor:
    if not len(pairs):
        return pairs
    found = [agreement(details[some[:, 0]], others[some[:, 1]]) for some in pairs.split(256)]
    return pairs[torch.cat(found) >= _SAME]


def agreement(first: Tensor, second: Tensor) -> Tensor:
    """The correlation of each pair of faces, after the affine map that best lays the second over
    the first. The map is found as by Lucas and Kanade (1981)."""
    side, inner = DETAIL_SIDE, slice(_RIM, -_RIM)
    first, second = first.view(-1, side, side).float(), second.view(-1, 1, side, side).float()
    steps = ((torch.arange(side) + 0.5) * 2 / side - 1)[inner]
    places = torch.cartesian_prod(torch.ones(1), steps, steps).flip(1)  # (pixels, 3): x, y and 1
    down, across = (
        slope[:, inner, inner].flatten(1)[..., None]
        for slope in torch.gradient(first, spacing=2 / side, dim=(1, 2))
    )
    slopes = torch.cat([across * places, down * places], 2)  # (pairs, pixels, 6)
    solver = torch.linalg.solve(slopes.mT @ slopes + torch.eye(6), slopes.mT)
    wanted, moved = first[:, inner, inner].flatten(1), second[:, 0, inner, inner].flatten(1)
    maps = torch.eye(2, 3).repeat(len(first), 1, 1)
    for _ in range(4):
        maps += (solver @ (wanted - moved)[..., None]).view(-1, 2, 3)
        grid = (places @ maps.mT)[:, None]
        moved = grid_sample(second, grid, "bicubic", "border", align_corners=False).flatten(1)
    return cosine_similarity(wanted, moved)


def copied_faces_of_edition_2(files: Mapping[str, Pinned], cache: Cache) -> list[tuple[str, str]]:
    """The pairs that version 0.2.0 found. The splits of its results rest on them."""
    names = sorted(files)
    listed = [files[name] for name in names]
    folder = cache.path("faces", code_digest(_aligned_detail, detect, Square, decoding.decode))
    details = cached_rows(_aligned_detail, folder, "Comparing faces", listed, detect(listed, cache))
    return _named(names, close_pairs(_with_mirrors(details), 0.95 * DETAIL_LENGTH**2))


def _aligned_detail(file: Pinned, face: Detection) -> Tensor:
    grey = np.zeros((48, 48))
    if face.count:
        middle = face.square.part(*MIDDLE).cut(decoding.decode(file).convert("L"), 48)
        grey = np.asarray(middle, float)
    return torch.from_numpy(fine_detail(grey, 1.1, 4))


def _with_mirrors(details: Tensor) -> Tensor:
    squares = details.reshape(-1, DETAIL_SIDE, DETAIL_SIDE)
    return torch.cat([squares, squares.flip(2)]).flatten(1)


def _named(names: Sequence[str], pairs: Sequence[Sequence[int]]) -> list[tuple[str, str]]:
    numbers = (sorted(row % len(names) for row in pair) for pair in pairs)
    return sorted({(names[a], names[b]) for a, b in numbers if a != b})
