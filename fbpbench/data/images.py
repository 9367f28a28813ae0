"""Decodes images to upright 8-bit RGB, in threads."""

import warnings
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from fbpbench.api import ImageFile, Interpolation, Preprocess, UserError

VERSION = 1  # raise it when the same file would decode to other pixels
MAX_PIXELS = 210_000_000  # just above the largest phone cameras
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
READ_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)

# Pillow's own limit is lower than ours, and only warns.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("error", Image.DecompressionBombWarning)

A = TypeVar("A")
B = TypeVar("B")


class UnreadableImage(UserError):
    def __init__(self, path: ImageFile, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.reason = reason


def decode(path: ImageFile) -> Image.Image:
    try:
        with path.open("rb") as stream, Image.open(stream, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        reason = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels"
        raise UnreadableImage(path, reason) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is not a JPEG, PNG, WebP, BMP or TIFF image") from error
    except READ_ERRORS as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def batches(
    groups: Iterable[Sequence[ImageFile]], size: int, interpolation: Interpolation
) -> Iterator[Tensor]:
    """uint8 (N, 3, size, size) for each group of files, decoded ahead of the consumer."""
    resampling = Image.Resampling[interpolation.upper()]

    def load(paths: Sequence[ImageFile]) -> Tensor:
        arrays = [np.asarray(decode(path).resize((size, size), resampling)) for path in paths]
        return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)

    return ahead(load, groups)


def normalise(pixels: Tensor, preprocess: Preprocess) -> Tensor:
    mean, std = (
        torch.tensor(values, device=pixels.device).view(3, 1, 1)
        for values in (preprocess.mean, preprocess.std)
    )
    return (pixels / 255 - mean) / std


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
