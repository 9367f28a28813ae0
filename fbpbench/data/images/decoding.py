"""Decodes images to upright 8-bit sRGB, in threads."""

import hashlib
import io
import threading
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin
from pillow_heif import register_heif_opener
from torch import Tensor

from fbpbench.api import ImageFile, Interpolation, Preprocess, UserError
from fbpbench.errors import lacks_memory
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
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ROUNDING = 2  # the levels of 255 by which editions of the sRGB profile may differ

Image.init()
register_heif_opener()


class UnreadableImage(UserError):
    def __init__(self, path: ImageFile, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason.rstrip('.')}.")
        self.reason = reason

    def __reduce__(self) -> tuple[Any, ...]:
        return UserError, self.args


@dataclass(frozen=True, slots=True)
class Pinned:
    """An image file with the hash that it had when it was checked. What is computed from it is
    cached under that hash, so a file that has changed since then must not be read."""

    file: ImageFile
    digest: str

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may have another current folder, and opens a zip for itself."""
        if isinstance(self.file, Path):
            return Pinned, (self.file.absolute(), self.digest)
        return _in_zip, (Path(str(self.file.root.filename)).absolute(), self.file.at, self.digest)


@dataclass(frozen=True, slots=True)
class Decoded(Pinned):
    """`decode` gives its image as it is."""

    image: Image.Image


def _in_zip(archive: Path, member: str, digest: str) -> Pinned:
    return Pinned(_opened_zip(archive, archive.stat().st_mtime_ns) / member, digest)


@lru_cache(1)
def _opened_zip(archive: Path, version: int) -> zipfile.Path:
    return zipfile.Path(archive)


class _Jpeg(JpegImagePlugin.JpegImageFile):
    _lifting_limit = threading.Lock()

    def _open(self) -> None:
        """Pillow 13.1 applies its limit on pixels as it reads the header. `_opened` has ours."""
        with self._lifting_limit:
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                super()._open()
            finally:
                Image.MAX_IMAGE_PIXELS = limit

    def _read_dpi_from_exif(self) -> None:
        """The resolution is not needed, and an odd one would make Pillow refuse the photo."""


def decode(source: ImageFile | Pinned) -> Image.Image:
    if isinstance(source, Decoded):
        return source.image
    path = source.file if isinstance(source, Pinned) else source
    try:
        content = read_bytes(path)
        if isinstance(source, Pinned) and hashlib.sha256(content).hexdigest() != source.digest:
            raise UserError(f"{path} changed while it was in use. Give the command again.")
        return _in_srgb(_upright(_opened(content)))
    except UserError:
        raise
    except Exception as error:  # Pillow's parsers raise errors of every type
        if lacks_memory(error):  # the image is sound, so `skip_bad` must not leave it out
            raise UserError(
                f"There is not enough memory to read {path}. Save it smaller, or free some memory."
            ) from error
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from error


def _opened(content: bytes) -> Image.Image:
    """Like `Image.open`, whose limit on pixels is too low and belongs to the whole process."""
    for name in _FORMATS:
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(content[:16]):
            try:
                image = (_Jpeg if name == "JPEG" else reader)(io.BytesIO(content), "")
            except SyntaxError:
                continue
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels")
            image.load()
            return image
    raise ValueError(f"it is not a {FORMAT_NAMES} image of 8 or 16 bits")


def _upright(image: Image.Image) -> Image.Image:
    """Reads only the orientation. `exif_transpose` writes all tags back, and fails at odd ones."""
    turn = None
    with suppress(Exception):  # viewers too show a photo as it is stored if its tags are damaged
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _in_srgb(image: Image.Image) -> Image.Image:
    if image.mode in ("F", "I"):
        raise ValueError(
            "its pixels are floating-point, signed or 32-bit numbers, which do not say what value "
            "is white; save it with 8 or 16 bits"
        )
    profile = image.info.pop("icc_profile", None)  # a saved copy must not be converted again
    space = "CMYK" if image.mode == "CMYK" else "RGB"
    if Image.getmodebase(image.mode) == "L":
        space = "L"
    if image.mode.startswith("I;16"):  # `convert` would clip it to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if profile and (transform := _transform(profile, space)):
        return transform.apply(image if image.mode == space else image.convert(space))
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """From a colour profile to sRGB. None if the profile is sRGB under any name, or is unusable."""
    try:
        source, srgb = ImageCms.getOpenProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB")
    except (ImageCms.PyCMSError, TypeError):
        return None
    grid = np.mgrid[0:256:17, 0:256:17, 0:256:17].T.reshape(64, 64, 3).astype(np.uint8)
    colours = Image.fromarray(grid).convert(mode)
    moved = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if abs(moved).max() > _ROUNDING else None


Format = tuple[int, Interpolation]
"""The side of a square, and how an image is resized to it."""
Resize = Callable[[ImageFile | Pinned, Format], Image.Image]


def resized(file: ImageFile | Pinned, format: Format) -> Image.Image:
    return squared(decode(file), format)


def resizing_once(wanted: Mapping[Pinned, Iterable[Format]]) -> Resize:
    """Like `resized`, but it decodes an image once for all the formats that are wanted of it, and
    holds those in memory."""

    @cache
    def formats(file: Pinned) -> dict[Format, Image.Image]:
        image = decode(file)
        return {format: squared(image, format) for format in set(wanted[file])}

    return lambda file, format: formats(file)[format]


def squared(image: Image.Image, format: Format) -> Image.Image:
    return image.resize((format[0], format[0]), Image.Resampling[format[1].upper()])


def batches(
    groups: Iterable[Sequence[ImageFile | Pinned]],
    size: int,
    interpolation: Interpolation,
    resize: Resize = resized,
) -> Iterator[Tensor]:
    """uint8 (N, 3, size, size) for each group of files, decoded ahead of the consumer."""

    def load(files: Sequence[ImageFile | Pinned]) -> Tensor:
        arrays = [np.asarray(resize(file, (size, interpolation))) for file in files]
        return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)

    return ahead(load, groups)


def normalise(pixels: Tensor, preprocess: Preprocess) -> Tensor:
    scaled = pixels / 255
    mean, std = (
        torch.tensor(values).view(-1, 1, 1).to(scaled, non_blocking=True)
        for values in (preprocess.mean, preprocess.std)
    )
    return scaled.sub_(mean).div_(std)


def chunks[A](items: Sequence[A], size: int) -> list[Sequence[A]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def ahead[A, B](function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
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
