"""Decodes images to upright 8-bit RGB, in threads."""

import hashlib
import io
import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener
from torch import Tensor

from fbpbench.api import ImageFile, Interpolation, Preprocess, UserError
from fbpbench.storage.files import read_bytes

MAX_PIXELS = 210_000_000  # just above the largest phone cameras
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
FORMAT_NAMES = "JPEG, PNG, WebP, BMP, TIFF, HEIC or AVIF"
READ_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)

register_heif_opener()

# Pillow's own limit is lower than ours, and only warns.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("error", Image.DecompressionBombWarning)

A = TypeVar("A")
B = TypeVar("B")


class UnreadableImage(UserError):
    def __init__(self, path: ImageFile, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Pinned:
    """An image file with the hash that it had when it was checked. What is computed from it is
    cached under that hash, so a file that has changed since then must not be read."""

    file: ImageFile
    digest: str


def decode(source: ImageFile | Pinned) -> Image.Image:
    path = source.file if isinstance(source, Pinned) else source
    try:
        content = read_bytes(path)
        if isinstance(source, Pinned) and hashlib.sha256(content).hexdigest() != source.digest:
            raise UserError(f"{path} changed while it was in use. Give the command again.")
        with Image.open(io.BytesIO(content), formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(file, in_place=True)
            image: Image.Image = file
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
        raise UnreadableImage(path, reason) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, f"it is not a {FORMAT_NAMES} image of 8 or 16 bits") from error
    except READ_ERRORS as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error
    if image.mode in ("F", "I"):
        raise UnreadableImage(
            path,
            "its pixels are floating-point, signed or 32-bit numbers, which do not say what value "
            "is white; save it with 8 or 16 bits",
        )
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def batches(
    groups: Iterable[Sequence[ImageFile | Pinned]], size: int, interpolation: Interpolation
) -> Iterator[Tensor]:
    """uint8 (N, 3, size, size) for each group of files, decoded ahead of the consumer."""
    resampling = Image.Resampling[interpolation.upper()]

    def load(files: Sequence[ImageFile | Pinned]) -> Tensor:
        arrays = [np.asarray(decode(file).resize((size, size), resampling)) for file in files]
        return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)

    return ahead(load, groups)


def normalise(pixels: Tensor, preprocess: Preprocess) -> Tensor:
    scaled = pixels / 255
    mean, std = (
        torch.tensor(values).view(-1, 1, 1).to(scaled, non_blocking=True)
        for values in (preprocess.mean, preprocess.std)
    )
    return scaled.sub_(mean).div_(std)


def chunks(items: Sequence[A], size: int) -> list[Sequence[A]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def ahead(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """Like `map`, in threads. Only a few results wait at a time, so memory stays flat."""
    workers = min(torch.get_num_threads(), 16)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
