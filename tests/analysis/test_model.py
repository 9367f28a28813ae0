"""A run's models as one module: its predictions, its ONNX file, its maps and its costs."""

import csv
import io
import runpy
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fbpbench
from fbpbench import api
from fbpbench.analysis.apply import export
from fbpbench.api import UserError
from fbpbench.data.faces.detection import detect
from fbpbench.data.images.decoding import Pinned
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from networks import Attentive, small_network
from portraits import on_canvas, portrait, portrait_dataset
from runs import EDGES, on
from support import ROOT, cli, own_dataset, picture, tiny

PHOTOS = [picture(900 + n, 40) for n in range(3)]
ONE = {"protocol": "8:2"}
BRIEF = {"train.epochs": 1}
TUNED = ONE | {"backbone": small_network(), "tune": "full", "head": "linear"}


def inputs(model, photos=PHOTOS):
    return torch.stack([model.preprocess(photo) for photo in photos])


def assert_matches_predict(result, photos=PHOTOS, **chosen):
    model = fbpbench.model(result, **chosen)
    pixels = inputs(model, photos).requires_grad_()
    output, wanted = model(pixels), list(fbpbench.predict(result, photos, **chosen)["prediction"])
    if model.class_names:
        assert [model.class_names[n] for n in output.argmax(1)] == wanted
        assert output.min() >= 0
        assert output.sum(1).tolist() == pytest.approx([1] * len(photos))
    else:
        assert output.tolist() == pytest.approx(wanted, abs=1e-4)
    return model, pixels, output


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr("fbpbench.hardware.native_precision", lambda device: "fp32")


@pytest.mark.parametrize(
    "options",
    [
        *(ONE | {"head": head} for head in ("kernel", "blend", "svr")),
        *(ONE | {"head": head, "task": "classification"} for head in ("ridge", "mlp")),
        ONE | {"head": "attention", "backbone": small_network(), "set": BRIEF},
        ONE | {"backbone": "a=pixels+b=pixels", "set": {"a.size": 5, "b.size": 9}},
        TUNED | {"seeds": 2},
    ],
    ids=lambda options: "-".join(v for v in options.values() if isinstance(v, str)),
)
def test_the_module_predicts_as_predict_does_and_has_the_true_gradient(options):
    model, pixels, output = assert_matches_predict(tiny(**options))
    (gradient,) = torch.autograd.grad(output.reshape(3, -1)[0].max(), pixels)
    step = 1e-3 * gradient / gradient.norm()
    up, down = (model(pixels.detach() + own).reshape(3, -1)[0].max() for own in (step, -step))
    assert float(up - down) / 2e-3 == pytest.approx(float(gradient.norm()), rel=0.1, abs=1e-3)


def test_the_folds_share_a_frozen_backbone_and_one_can_be_named():
    result = tiny()
    whole, pixels, mean = assert_matches_predict(result)
    assert (len(whole.backbones), len(whole.heads)) == (1, 5)
    assert not torch.allclose(assert_matches_predict(result, fold=2)[2], mean)
    assert torch.equal(result.model()(pixels), mean)
    with pytest.raises(ValueError, match="Stack the results of its `preprocess`"):
        whole(pixels[0])


@pytest.mark.parametrize("name", ["0.1.0/runs/dit-tuned", "0.2.0/runs/blend", "0.2.0/runs/tuned"])
def test_the_models_of_earlier_releases_make_a_module(name):
    assert_matches_predict(shutil.copytree(ROOT / "tests" / "fixtures" / name, "run"), fold=1)


def test_a_backbone_that_reads_more_than_pixels_is_refused():
    with pytest.raises(UserError, match="reads each face's hair"):
        tiny(backbone=Attentive(), **ONE).model()


@pytest.fixture(scope="module")
def both_views(tmp_path_factory):
    home = tmp_path_factory.mktemp("portraits")
    folder = portrait_dataset(home / "faces", count=15)
    return on(folder, faces="both", head="kernel", name="A *study*", out=home, **ONE)


def test_preprocess_frames_a_photo_and_each_region_gets_a_share(both_views):
    photo = on_canvas(portrait(70), (300, 260), (100, 60))
    model = assert_matches_predict(both_views, [photo])[0]
    with pytest.raises(UserError, match="no face was found"):
        model.preprocess(PHOTOS[0])
    found = fbpbench.explain(both_views, [photo, PHOTOS[0]], "maps")
    assert list(found.maps) == ["whole", "aligned"]
    assert np.sum(list(found.regions.values()), 0) == pytest.approx([1, 1])
    assert {file.name for file in Path("maps").glob("*.png")} == {"1-image 1.png", "mean.png"}


def test_export_writes_a_file_that_predicts_alone_and_keeps_private_features_in(both_views):
    refused = cli("export", both_views.folder, "--out=onnx", fails=True)
    assert "holds features of its training images" in refused.output
    assert not Path("onnx").exists()
    cli("export", both_views.folder, "--out=onnx", "--with-features")
    portrait(70).save(photo := Path("photo.png"))
    (face,) = detect([Pinned(photo, content_digest(photo))], Cache.default())
    score = runpy.run_path("onnx/predict.py")["predict"](Image.open(photo), face.landmarks)
    wanted = fbpbench.predict(both_views, photo, as_is=True)["prediction"][0]
    assert score == pytest.approx(wanted, abs=1e-4)
    card = Path("onnx/README.md").read_text("utf-8")
    assert card.startswith(r"# A \*study\*")
    assert "holds features of training images" in card
    assert str(ROOT).encode() not in Path("onnx/model.onnx").read_bytes()
    again = cli("export", both_views.folder, "--out=onnx", "--with-features", fails=True)
    assert "is not an empty folder" in again.output
    assert Path("onnx/README.md").read_text("utf-8") == card


def test_export_leaves_nothing_if_the_file_differs_from_predict(monkeypatch):
    write = export._write_onnx

    def wrongly(model, file):
        model.heads[0].array0.add_(0.1)
        return write(model, file)

    monkeypatch.setattr(export, "_write_onnx", wrongly)
    with pytest.raises(UserError, match="differs from `predict`"):
        fbpbench.export(tiny(**ONE), "onnx")
    assert not Path("onnx").exists()


def test_the_card_quotes_a_datasets_terms_and_not_its_layout():
    assert export._terms("scut-fbp5500") == "SCUT-FBP5500 is free for non-commercial research."
    assert export._terms("folder") == export._terms("uninstalled") == ""


@pytest.mark.parametrize(("head", "holds"), [("ridge", False), ("mlp", False), ("kernel", True)])
def test_which_classifiers_hold_features(head, holds):
    assert export._holds_features(tiny(head=head, task="classification", **ONE).model()) == holds


@dataclass(frozen=True)
class Untrained(api.FittedHead):
    def fit(self, features, labels, inner, seed):
        return api.Fit({"weights": torch.randn(features.shape[1]) / 100})

    def predict(self, fit, features):
        return 3 + features @ fit.arrays["weights"]


@dataclass(frozen=True)
class InNumpy(api.FittedHead):
    def fit(self, features, labels, inner, seed):
        x, y = features - features.mean(0), labels.scores - 3
        return api.Fit({"weights": x.T @ torch.linalg.solve(x @ x.T + torch.eye(len(x)), y)})

    def predict(self, fit, features):
        return torch.from_numpy(3 + features.numpy() @ fit.arrays["weights"].numpy())


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Drawings whose score is the brightness of one square, in the cells 2 to 4 and 9 to 11."""
    folder = own_dataset(tmp_path_factory.mktemp("marked"), count=60)
    for number, file in enumerate(sorted(folder.glob("*.png"))):
        image = picture(number, 28)
        image.paste((6 * (number * 7 % 41),) * 3, (18, 4, 24, 10))
        image.save(file)
    return folder


@pytest.mark.parametrize(
    ("head", "finds"), [("kernel", True), (InNumpy(), True), (Untrained(), False)], ids=str
)
def test_a_map_finds_the_part_that_sets_the_score(head, finds, marked, monkeypatch):
    monkeypatch.setattr("fbpbench.analysis.apply.explain._draw", lambda *arguments: None)
    result = on(marked, head=head, set={"backbone.size": 14}, **ONE)
    found = fbpbench.explain(
        result, [marked / f"{n:03}.png" for n in (0, 5, 6, 11, 12, 17)], "maps"
    )
    strength = found.maps["whole"].abs().mean(0)
    share = float(strength[2:5, 9:12].sum() / strength.sum())  # on 4.6% of the area
    assert set(found.table["method"]) == {
        "occlusion" if head == InNumpy() else "integrated gradients"
    }
    if finds:
        assert share > 0.3
        assert found.p < 0.05
        assert found.table["salient"].mean() > 3 * found.table["elsewhere"].mean()
    else:
        assert share < 0.15


def test_a_classifiers_map_explains_the_predicted_class(marked):
    result = on(marked, head="kernel", task="classification", set=EDGES, **ONE)
    said = cli("explain", result.folder, marked / "005.png", "--out=maps").stdout
    assert "It moves more for 1 of 1 photos" in said
    assert ",1-005.png,high," in Path("maps/photos.csv").read_text()
    assert np.load("maps/maps.npz")["whole"][0, 2:5, 9:12].sum() > 0


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv2d(3, 8, 2, 2)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, images):
        tokens = self.embed(images).flatten(2).mT
        return self.attention(tokens, tokens, tokens, need_weights=False)[0].mean(1)


def test_a_table_gives_costs_that_count_attention():
    backbone = api.Encoder(Attends(), api.Preprocess(8), "nothing")
    runs = [tiny(**TUNED | {"backbone": backbone, "tune": tune}) for tune in ("frozen", "full")]
    runs.append(fbpbench.ensemble(runs))
    rows = csv.DictReader(io.StringIO(fbpbench.table(runs, format="csv", cost=True)))
    frozen, tuned, ensemble = rows
    tokens, width = 16, 8
    macs = tokens * width * (12 + 4 * width + 2 * tokens) + width
    parameters = width * 13 + 4 * width * (width + 1) + width + 1
    assert (frozen["parameters"], frozen["trained"]) == (str(parameters), str(width + 1))
    assert (tuned["trained"], tuned["macs"]) == (str(parameters), str(macs))
    assert int(tuned["memory_bytes"]) > 4 * (parameters + 3 * 8 * 8 + tokens * width)
    assert float(tuned["latency_seconds"]) > 0
    assert ensemble["macs"] == ""
    assert tuned["hardware"] in fbpbench.table(runs, format="markdown", cost=True).replace("\\", "")
