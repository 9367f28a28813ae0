"""Synthetic images in the cache. They are always read back from their 8-bit files."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from fbpbench import progress
from fbpbench.api import Draw, Drawn, Notes
from fbpbench.data.images import decoding
from fbpbench.storage import costs, tensors
from fbpbench.storage.cache import locked
from fbpbench.storage.files import replacing


def by_content(folder: Path, pixels: Tensor) -> Path:
    path = folder / f"{tensors.state_digest({'': pixels})}.png"
    if _read(path) is None:
        _write(path, pixels, {})
    return path


def by_name(folder: Path, names: Sequence[str], draw: Draw) -> list[Drawn]:
    """`names` are hashes. Each seeds its own image, so none depends on what else was missing."""
    paths = [folder / f"{name[:32]}.png" for name in names]
    costs.using("Drawing images", folder, names)
    with locked(folder / ".lock", "these synthetic images"):
        notes = [_read(path) for path in paths]
        seeds = {n: int(names[n][:15], 16) for n, found in enumerate(notes) if found is None}
        making = costs.making(folder, [names[n] for n in seeds])
        with making, progress.bar("Drawing images", len(seeds)) as advance:
            for index, pixels, new in draw(seeds) if seeds else ():
                _write(paths[index], pixels, new)
                notes[index] = new
                advance(1)
    if None in notes:
        raise ValueError("draw left out an image that it was asked for")
    return [Drawn(path, found or {}) for path, found in zip(paths, notes, strict=True)]


def _write(path: Path, pixels: Tensor, notes: Notes) -> None:
    info = PngInfo()
    info.add_text("notes", json.dumps(dict(notes)))
    with replacing(path) as temporary:
        Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy()).save(temporary, "PNG", pnginfo=info)


def _read(path: Path) -> Notes | None:
    """The notes of an image that is there and whole."""
    with suppress(decoding.UnreadableImage, KeyError):
        return dict(json.loads(decoding.decode(path).info["notes"]))
    return None
