"""Finding, aligning and comparing faces."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fbpbench.api import FacePlace, UserError
from fbpbench.data.external import read_corpus
from fbpbench.data.faces.aligned import SIDE, aligned
from fbpbench.data.faces.copies import copied_faces
from fbpbench.data.faces.detection import detect
from fbpbench.data.faces.geometry import TEMPLATE, Square
from fbpbench.data.faces.placement import Crop, crop_to_match
from fbpbench.data.faces.upright import upright_faces
from fbpbench.data.images import decoding
from fbpbench.data.images.decoding import Pinned, decode
from fbpbench.data.images.duplicates import signatures_of
from fbpbench.data.images.guard import Guard
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from portraits import EDITS, on_canvas, portrait
from support import picture


def saved(**images):
    for name, image in images.items():
        image.save(f"{name}.png")
    return {n: Pinned(Path(f"{n}.png"), content_digest(Path(f"{n}.png"))) for n in images}


@pytest.mark.parametrize("side", [20, 200])
def test_a_square_puts_the_landmarks_on_the_template(side):
    square = Square.around(150 + 40j + (120 + 90j) * TEMPLATE)
    assert (square.corner, square.edge) == pytest.approx((150 + 40j, 120 + 90j))
    image, eye = Image.new("L", (400, 300)), square.corner + square.edge * TEMPLATE[0]
    x, y = round(eye.real), round(eye.imag)
    image.paste(255, (x - 8, y - 8, x + 8, y + 8))
    weights = np.asarray(square.cut(image, side), float)
    centre = [np.average(axis + 0.5, weights=weights) / side for axis in np.indices(weights.shape)]
    assert centre == pytest.approx([0.44, 0.36], abs=0.01)


def test_faces_are_counted_and_the_largest_is_taken():
    face = portrait(0)
    two = on_canvas(face, (240, 128), (112, 0))
    two.paste(face.resize((96, 96)))
    files = saved(one=face, two=two, noise=picture(0, 200), thin=Image.new("RGB", (900, 2)))
    found = detect(list(files.values()), Cache.default())
    assert [each.count for each in found] == [1, 2, 0, 0]
    assert abs(found[1].landmarks - 112 - found[0].landmarks).max() < 1.5


def test_a_face_aligns_alike_however_it_was_framed(cold):
    cold()
    face = portrait(0)
    far = on_canvas(face, (1100, 700), (800, 90))
    files = saved(plain=face, far=far, turned=face.rotate(12, 3), noise=picture(0))
    *faces, noise = aligned(list(files.values()), Cache.default())
    assert noise == files["noise"]
    inner = [np.asarray(decode(face).crop((64, 80, 192, 208))).ravel() for face in faces]
    assert np.corrcoef(inner).min() > 0.97
    faces[0].file.write_bytes(b"damaged")
    assert decode(aligned([files["plain"]], Cache.default())[0]).size == (SIDE, SIDE)


def test_a_face_that_fills_its_photo_keeps_its_size():
    face = portrait(0).resize((384, 384))
    (loose,) = detect(list(saved(loose=face).values()), Cache.default())
    side = abs(loose.square.edge)
    inner = loose.square.part(0.22 + 0.26j, 0.56)
    (tight,) = detect(list(saved(tight=inner.cut(face, 400)).values()), Cache.default())
    assert abs(tight.square.edge) / 400 * abs(inner.edge) == pytest.approx(side, rel=0.1)


@pytest.mark.parametrize("colour", ["white", "black"])
def test_the_crop_of_a_far_face_leaves_out_a_plain_border(colour):
    canvas = Image.new("RGB", (600, 400), colour)
    canvas.paste(portrait(0), (400, 30))
    (face,) = detect(list(saved(far=canvas).values()), Cache.default())
    wider = FacePlace((0.5, 0.6, 1.5), (0.3, 0.5, 0.7), (0.3, 0.5, 0.7))
    assert crop_to_match(canvas, face.square, wider, (1, 1, 1)) == Crop(400, 30, 128, 128)


def test_a_crop_has_the_shape_of_the_datasets_images():
    usual, face = FacePlace((0.4, 0.5, 0.6), (0.5,) * 3, (0.5,) * 3), Square(400 + 50j, 100)
    crop = crop_to_match(picture(0, 900).crop((0, 0, 900, 400)), face, usual, (0.64,) * 3)
    assert (crop.width, crop.height) == pytest.approx((160, 250))
    assert crop.place(face) == pytest.approx((0.5, 0.5, 0.5))


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_a_turned_face_is_found_with_its_turn(angle):
    files = saved(plain=portrait(0), turned=portrait(0).rotate(angle))
    plain, turned = (face.square for face in upright_faces(list(files.values()), Cache.default()))
    assert turned.edge * 1j ** (angle // 90) == pytest.approx(plain.edge, rel=0.03)


def test_copies_are_found_and_other_faces_stay_apart():
    copies = {f"copy{seed}": edit(portrait(seed)) for seed, edit in enumerate(EDITS)}
    faces = {f"face{seed}": portrait(seed) for seed in range(len(EDITS) + 4)}
    files = saved(**faces, **copies, noise=picture(0), static=Image.new("RGB", (2000, 1)))
    expected = [(f"copy{seed}", f"face{seed}") for seed in range(len(EDITS))]
    assert copied_faces(files, Cache.default()) == expected
    guard = Guard(faces=[files[name] for name in (*list(faces)[: len(EDITS)], "noise")])
    others = [*copies, *list(faces)[len(EDITS) :], "static"]
    found = guard.finds([files[name] for name in others], Cache.default())
    assert found == [name in copies for name in others]


def test_a_corpus_is_decoded_once_for_all_its_checks(tmp_path, monkeypatch):
    Path("corpus").mkdir()
    images = {"corpus/plain": portrait(0), "corpus/turned": portrait(1).rotate(90, expand=True)}
    files = sorted(saved(**images, **{"corpus/noise": picture(0)}).values(), key=lambda f: f.digest)
    apart, together = Cache(tmp_path / "apart"), Cache(tmp_path / "together")
    expected, faces = signatures_of(files, apart, faces=True), detect(files, apart)
    decoded, opened = [], decoding._opened
    monkeypatch.setattr(decoding, "_opened", lambda data: decoded.append(data) or opened(data))
    Path("corpus/broken.png").write_text("not an image")
    corpus = read_corpus(Path("corpus"), Guard(), together)
    assert (corpus.signatures, corpus.n_unreadable) == (expected, 1)
    assert [face.row() for face in detect(files, together)] == [face.row() for face in faces]
    assert [decoded.count(file.file.read_bytes()) for file in files] == [1, 1, 1]


def test_processes_find_the_same_faces_even_in_a_zip(tmp_path, monkeypatch):
    files = list(saved(**{f"face{seed}": portrait(seed) for seed in range(3)}).values())
    with zipfile.ZipFile("faces.zip", "w") as archive:
        archive.write(files[0].file)
    files[0] = Pinned(zipfile.Path("faces.zip", "face0.png"), files[0].digest)
    in_threads = detect(files, Cache(tmp_path / "threads"))
    monkeypatch.setattr("fbpbench.data.images.pixel_cache._FILES_A_PROCESS", 1)
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    monkeypatch.delattr("fbpbench.data.faces.detection.mtcnn")  # only other processes have it
    for ours, theirs in zip(in_threads, detect(files, Cache(tmp_path / "processes")), strict=True):
        assert theirs.count == 1
        assert theirs.row() == pytest.approx(ours.row(), abs=1e-3)
    files[1].file.unlink()
    with pytest.raises(UserError, match=r"^Cannot read .*face1\.png: No such"):
        detect(files, Cache(tmp_path / "lost"))
