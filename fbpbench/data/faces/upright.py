"""Finds a face however it was turned, stretched or cropped, and cuts out its middle.

`detect` expects an upright face with room around it. It misses most others, and reads some faces
that are upside down as upright ones. Aligned faces rest on it, so this is a second look.

A frame is three points: a face's top left, and the steps from there to its top right and to its
bottom left. Unlike a `Square`, it follows a face that was stretched.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.functional import grid_sample

from fbpbench.data.faces.detection import BOX, MIRRORED, Detection, detect, mtcnn, search
from fbpbench.data.faces.geometry import DETAIL_SIDE, MIDDLE, TEMPLATE, Points, Square, fine_detail
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.pixel_cache import cached_rows
from fbpbench.storage.cache import Cache
from fbpbench.storage.provenance.code import code_digest

_TO_FRAME = np.linalg.pinv(np.stack([np.ones(5), TEMPLATE.real, TEMPLATE.imag]))
_EDGE = 80  # pixels: the face is scaled to this, so that cutting it out skips none
_LARGEST = 480  # pixels: the longer side of a photo that is searched in every turn
# Log odds of being a face.
_SURE = 4  # the search ends here
_LEAST = 2.5  # for a face that `detect` missed
_DOUBT = 3  # turns that are this near to the likeliest stay in the running


@dataclass(frozen=True)
class Look:
    odds: float
    face: Detection
    detail: NDArray[np.int8]


def upright_faces(files: Sequence[Pinned], cache: Cache) -> list[Detection]:
    """The landmarks follow the face, so its square says how it is turned."""
    return list(map(Detection.from_row, _rows(files, cache).double().numpy()))


def face_details(files: Sequence[Pinned], cache: Cache) -> Tensor:
    """The `fine_detail` of each face, (N, 576). It is zero for an image without a face."""
    return _rows(files, cache)[:, 13:].char() if files else torch.empty(0, DETAIL_SIDE**2)


def _rows(files: Sequence[Pinned], cache: Cache) -> Tensor:
    return cached_rows(row, folder(cache), "Comparing faces", files, detect(files, cache))


def folder(cache: Cache) -> Path:
    return cache.path("faces", code_digest(row, detect, Square, decoding.decode))


def row(file: Pinned, detected: Detection) -> Tensor:
    networks, image = mtcnn(), decoding.decode(file)
    best = Look(-np.inf, detected, fine_detail(np.zeros((48, 48))))
    for face in _candidates(networks, image, detected):
        look = _settled(networks, image, face)
        if look.odds > best.odds and (detected.count or look.odds > _LEAST):
            best = look
        if best.odds >= _SURE:
            break
    return torch.tensor([*best.face.row(), *best.detail.ravel().tolist()], dtype=torch.float32)


def _candidates(networks: Any, image: Image.Image, detected: Detection) -> Iterator[Detection]:
    """What `detect` found, and then the face in each quarter turn of the photo, with a margin."""
    if detected.count:
        yield detected
    scale = math.ceil(max(image.size) / _LARGEST)
    small = ImageOps.expand(image.reduce(scale), min(image.size) // (6 * scale))
    for turn in range(4):
        turned = small.rotate(90 * turn, expand=True)
        count, landmarks = search(networks, turned)
        if count:
            from_centre = (landmarks - complex(*turned.size) / 2) * 1j**turn * scale
            yield Detection(count, from_centre + complex(*image.size) / 2, *image.size)


def _settled(networks: Any, image: Image.Image, face: Detection) -> Look:
    """MTCNN's last network looks at the face in four turns, and then again and again at the
    likeliest, each time in the frame of the landmarks that it last gave."""
    scale = min(1, _EDGE / abs(face.square.edge))
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    scaled = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
    pixels = torch.from_numpy(np.array(scaled)).permute(2, 0, 1).float()
    edges = face.square.edge * 1j ** np.arange(4)[:, None]
    landmarks = scale * (face.landmarks.mean() + edges * (TEMPLATE - TEMPLATE.mean()))
    for doubt in (_DOUBT, _DOUBT, 0, 0, 0):
        odds, landmarks = _looked(networks, pixels, landmarks @ _TO_FRAME)
        landmarks = landmarks[odds >= odds.max() - doubt]
    grey = _cut(pixels.mean(0, keepdim=True), landmarks @ _TO_FRAME, *MIDDLE)[0, 0].double()
    found = Detection(face.count, landmarks[0] / scale, *image.size)
    if abs(np.angle(found.square.edge / face.square.edge, deg=True)) > 45:
        odds -= _DOUBT  # this network alone may see a face in an upright one that is turned over
    return Look(odds.max(), found, fine_detail(grey.numpy()))


@torch.no_grad()
def _looked(networks: Any, pixels: Tensor, frames: Points) -> tuple[NDArray[np.float64], Points]:
    """For each frame and its mirror image together: the log odds of a face, and its landmarks."""
    boxes = (_cut(pixels, frames, *BOX) - 127.5) / 128
    _, points, chances = networks.onet(torch.cat([boxes, boxes.flip(3)]))
    plain, mirrored = points.view(2, -1, 2, 5).double().numpy()
    corner, side = BOX
    xs = corner.real + side * (plain[:, 0] + 1 - mirrored[:, 0, MIRRORED]) / 2
    ys = corner.imag + side * (plain[:, 1] + mirrored[:, 1, MIRRORED]) / 2
    odds = chances.double().clamp(1e-30).log().diff().view(2, -1).mean(0).numpy()
    return odds, frames[:, :1] + frames[:, 1:2] * xs + frames[:, 2:] * ys


def _cut(pixels: Tensor, frames: Points, corner: complex, side: float) -> Tensor:
    """A square part of each frame, (frames, channels, 48, 48). The photo's edge is drawn out
    where a frame reaches beyond it."""
    steps = (np.arange(48) + 0.5) / 48 * side
    start, across, down = frames.T[:, :, None, None]
    places = start + across * (corner.real + steps) + down * (corner.imag + steps[:, None])
    shares = np.stack([places.real / pixels.shape[2], places.imag / pixels.shape[1]], -1)
    grid, each = torch.from_numpy(2 * shares - 1).float(), pixels.expand(len(frames), -1, -1, -1)
    return grid_sample(each, grid, padding_mode="border", align_corners=False)
