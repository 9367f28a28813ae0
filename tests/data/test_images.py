import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile, ImageOps

from fbpbench.api import UserError
from fbpbench.data.images.decoding import UnreadableImage, decode
from fbpbench.data.reading.names import ImageFinder
from support import cli, picture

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


def tags(*entries):
    """EXIF as a camera may write it. An entry has a tag, a type, a count and up to four bytes."""
    listed = b"".join(struct.pack("<HHI4s", *entry) for entry in sorted(entries))
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + listed + bytes(4)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_read_as_pillow_reads_it(orientation):
    COLOUR.save("a.png", exif=tags((0x0112, 3, 1, bytes([orientation]))))
    with Image.open("a.png") as image:
        assert difference("a.png", ImageOps.exif_transpose(image)) == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize(
    "odd",
    [
        (0x011A, 2, 3, b"72"),  # a resolution as text
        (0x011A, 2, 2, b"7"),
        (0x0131, 11, 1, b"\0\0\0?"),  # the software as a fraction
        (0x0213, 4, 1, b"\xff\xff\xff\xff"),  # too large for its field
        (0x8769, 2, 2, b"x"),  # text in place of the address of more tags
        (0x8825, 4, 1, b"\xff\xff"),  # an address beyond the end
    ],
)
def test_an_odd_tag_does_not_keep_a_photo_from_being_turned(name, odd):
    exif = tags((0x0112, 3, 1, b"\6"), (0x0128, 3, 1, b"\2"), odd)
    turned = COLOUR.transpose(Image.Transpose.ROTATE_90)
    turned.save(name, exif=exif, quality=100, subsampling=0, lossless=True)
    assert difference(name, COLOUR) < 1


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0no tags here", b"Exif\0\0II*\0"])
def test_a_photo_with_damaged_tags_is_read_as_it_is_stored(name, exif):
    COLOUR.save(name, exif=exif, quality=100, subsampling=0, lossless=True)
    assert difference(name, COLOUR) < 1


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def display_p3():
    """sRGB's profile with the primaries of Display P3."""
    profile = bytearray(SRGB)
    primaries = {
        b"rXYZ": (0.51512, 0.24120, -0.00105),
        b"gXYZ": (0.29198, 0.69225, 0.04189),
        b"bXYZ": (0.15710, 0.06657, 0.78407),
    }
    for tag, xyz in primaries.items():
        (start,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.heic", "RGB"), ("a.tif", "RGB"), ("a.png", "RGBA"), ("a.png", "P")],
)
def test_an_iphones_colours_are_converted_to_srgb_once(name, mode):
    red = Image.new("RGB", (16, 16), (234, 51, 35))  # the red of sRGB, in Display P3
    red = red.convert(mode, palette=Image.Palette.ADAPTIVE)
    red.save(name, icc_profile=display_p3(), **{} if "tif" in name else {"quality": 100})
    decoded = decode(Path(name))
    assert decoded.getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=4)
    decoded.save("again.png")
    assert difference("again.png", decoded) == 0


@pytest.mark.parametrize(
    ("image", "profile"),
    [
        (COLOUR, SRGB),
        (GREY, SRGB.replace(b"RGB ", b"GRAY", 1).replace(b"rTRC", b"kTRC", 1)),
        (COLOUR, b"damaged"),
        (COLOUR, SRGB[:200]),
        (GREY, display_p3()),
    ],
    ids=["sRGB", "its grey", "damaged", "cut", "for other channels"],
)
def test_a_profile_that_is_srgb_or_unusable_changes_no_pixel(image, profile):
    image.save("a.png", icc_profile=profile)
    assert difference("a.png", image) == 0


def test_pillows_limit_and_the_warning_filters_are_left_alone():
    code = """if True:
        import warnings, numpy, torch, PIL.Image
        before = PIL.Image.MAX_IMAGE_PIXELS, list(warnings.filters)
        import fbpbench.data.images.decoding
        assert before == (PIL.Image.MAX_IMAGE_PIXELS, warnings.filters)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_photo_over_pillows_limit_is_read(monkeypatch):
    COLOUR.save("a.jpg", quality=100, subsampling=0)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert difference("a.jpg", COLOUR) < 1
    assert Image.MAX_IMAGE_PIXELS == 100


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_a_lack_of_memory_names_the_photo_and_is_not_blamed_on_it(monkeypatch):
    COLOUR.save("a.jpg")
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", failing(MemoryError()))
    with pytest.raises(UserError, match=r"not enough memory to read a\.jpg") as caught:
        decode(Path("a.jpg"))
    assert not isinstance(caught.value, UnreadableImage)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("can't allocate memory")])
def test_a_lack_of_memory_anywhere_in_a_command_is_one_message(error, monkeypatch):
    monkeypatch.setattr("fbpbench.sweep.tuning.read_grid", failing(error))
    Path("grid.toml").touch()
    assert cli("tune", "grid.toml", fails=True).stderr.startswith("Error: There is not enough mem")
