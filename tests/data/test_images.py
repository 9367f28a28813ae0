import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fbpbench.data.finder import ImageFinder
from fbpbench.data.images import UnreadableImage, decode
from support import picture

COLOUR = picture(0, 64).crop((0, 0, 64, 48))
GREY = COLOUR.convert("L")


def difference(path, expected):
    return abs(np.asarray(decode(Path(path)), float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("name", "saved", "expected"),
    [
        ("a.JPG", COLOUR, COLOUR),
        ("a.webp", COLOUR, COLOUR),
        ("grey.png", GREY, GREY),
        ("palette.png", COLOUR.quantize(), COLOUR.quantize()),
        ("alpha.png", COLOUR.convert("RGBA"), COLOUR),
        ("clear.png", Image.new("RGBA", (8, 8), (9, 9, 9, 0)), Image.new("RGB", (8, 8), "white")),
        ("cmyk.jpg", COLOUR.convert("CMYK"), COLOUR),
        ("deep.tif", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
        ("deep.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY),
    ],
)
def test_modes_and_formats(name, saved, expected):
    saved.save(
        name, **{} if "tif" in name else {"quality": 100, "subsampling": 0, "lossless": True}
    )
    assert difference(name, expected) < 1


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_tiff_with_no_known_white_is_refused_and_not_read_as_black(dtype):
    Image.fromarray(np.asarray(GREY).astype(dtype)).save("a.tif")
    with pytest.raises(UnreadableImage, match="save it with 8 or 16 bits"):
        decode(Path("a.tif"))


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    COLOUR.transpose(Image.Transpose.ROTATE_90).save("a.jpg", exif=exif, quality=100, subsampling=0)
    assert difference("a.jpg", COLOUR) < 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.8])
def test_a_truncated_file_is_named(name, kept):
    COLOUR.save(name)
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UnreadableImage, match=name):
        decode(Path(name))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [15_000, 100_000])
def test_an_image_over_the_limit_is_refused_from_its_header(side):
    COLOUR.save("a.png")
    content = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    Path("a.png").write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(UnreadableImage, match="210 megapixels"):
        decode(Path("a.png"))


@pytest.mark.parametrize("name", ["phone.HEIC", "phone.avif"])
def test_a_phone_photo_is_found_and_turned_upright_once(name, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.rotate(90, expand=True).save(name, quality=100, exif=exif.tobytes())
    assert difference(name, COLOUR) < 12
    assert ImageFinder(tmp_path, None, print)("phone").name == name
    Path(name).write_bytes(Path(name).read_bytes()[:-200])
    with pytest.raises(UnreadableImage):
        decode(Path(name))
