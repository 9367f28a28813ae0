"""Saves images side by side in one PNG, for people to look at."""

from contextlib import suppress
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from fbpbench.data.images.decoding import UnreadableImage, decode
from fbpbench.storage.files import replacing
from fbpbench.storage.overwrite import require_replaceable

_MARK = "Software", "fbpbench"


def save_sheet(images: Tensor, path: Path, columns: int) -> None:
    """`images` are uint8 (N, 3, H, W)."""
    from torchvision.utils import make_grid  # slow to import

    require_replaceable(path, _is_sheet, "a sheet that fbpbench drew")
    info = PngInfo()
    info.add_text(*_MARK)
    sheet = make_grid(images.cpu(), columns).permute(1, 2, 0).numpy()
    with replacing(path) as temporary:
        Image.fromarray(sheet).save(temporary, "PNG", pnginfo=info)


def _is_sheet(path: Path) -> bool:
    with suppress(UnreadableImage):
        return _MARK in decode(path).info.items()
    return False
