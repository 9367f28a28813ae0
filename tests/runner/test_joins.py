"""Several backbones side by side: their labels, their views and their weights."""

import shutil
from collections import Counter

import pytest
import torch

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench.data.images import decoding
from fbpbench.leaderboard.names import short_name
from fbpbench.training.model_files import load_model, model_file
from fbpbench_vision.pixels import Pixels
from portraits import portrait_dataset
from support import picture, predictions, tiny

TWICE = {"backbone": "coarse=pixels+fine=pixels", "set": {"coarse.size": 2, "fine.size": 8}}


def saved(result):
    return load_model(model_file(result.folder, 1, 0)).fit.arrays


@pytest.mark.parametrize("head", ["ridge", "kernel", "svr", "mlp"])
def test_one_backbone_twice_with_each_member_weighed_alike(head):
    result = tiny(head=head, protocol="8:2", **TWICE)
    assert result.options("backbone") == {"name": TWICE["backbone"], **TWICE["set"]}
    (weight,) = (v for name, v in saved(result).items() if name in ("weight", "scaler.weight"))
    assert [float(w.square().sum()) for w in weight.split([12, 192])] == pytest.approx([102, 102])
    assert short_name(result).startswith("pixels and pixels")
    fbpbench.verify(result)
    picture(0).save("new.png")
    assert fbpbench.predict(result.folder, "new.png")["prediction"].notna().all()


def test_repeating_a_members_features_gives_it_no_more_say():
    narrow, wide = torch.randn(2, 20, 3).double()

    def distances(*members):
        x = torch.cat(members, 1)
        scaled = api.standardise(x, api.feature_scaling(x, x.dtype, [m.shape[1] for m in members]))
        return torch.pdist(scaled).square() / x.shape[1]

    assert distances(narrow, wide.repeat(1, 7)).allclose(distances(narrow, wide))


def test_a_dictionary_labels_objects():
    objects = tiny(backbone={"coarse": Pixels(2), "fine": Pixels(8)}, out="objects")
    assert predictions(objects) == predictions(tiny(**TWICE))


def test_members_share_their_features_with_other_runs(cold):
    cache = cold()
    tiny(**TWICE)
    tiny(set={"backbone.size": 8})
    assert len(list(cache.glob("*/features/*"))) == 2


def test_a_member_can_read_one_view(tmp_path):
    people = {"dataset": "folder", "data_dir": portrait_dataset(tmp_path / "people")}
    views = {"coarse.framing": "whole", "fine.framing": "aligned", "backbone.size": 8}
    apart = tiny(backbone=TWICE["backbone"], set=views, **people)
    assert apart.faces == "both"
    assert predictions(apart) == predictions(tiny(faces="both", set={"backbone.size": 8}, **people))
    with pytest.raises(UserError, match="framing=aligned"):
        tiny(backbone=TWICE["backbone"], set=views, faces="whole", **people)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("pixels+pixels", "first=pixels[+]second=pixels"),
        ("a=pixels+a=dit", "twice"),
        ("a=pixels", "only joined"),
        ("head=pixels+pixels", "cannot be a label"),
        ("a.b=pixels+pixels", "cannot be a label"),
    ],
)
def test_mistakes(backbone, message):
    with pytest.raises(UserError, match=message):
        tiny(backbone=backbone)


def test_an_image_is_decoded_once_for_all_members(cold, monkeypatch):
    cache = cold()
    for size in (2, 8):
        tiny(set={"backbone.size": size})
    apart = tiny(out="apart", **TWICE)
    shutil.rmtree(next(cache.glob("*/features")))
    decoded, opened = Counter(), decoding._opened

    def counting(content):
        decoded[content] += 1
        return opened(content)

    monkeypatch.setattr(decoding, "_opened", counting)
    assert predictions(tiny(**TWICE)) == predictions(apart)
    assert list(decoded.values()) == [1] * 60
