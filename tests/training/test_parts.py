"""Features with a shape, the cached prefix, unfreezing, rates by part, and watching."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.results.wording import manner
from fbpbench.storage.shards import Shards
from fbpbench.training import frozen
from fbpbench.training.encoders.build import join
from fbpbench.training.encoders.layers import arrange
from fbpbench.training.encoders.prefix import find_cut
from fbpbench.training.loop.network import Network
from fbpbench.training.loop.optimiser import optimiser_for
from fbpbench.training.loop.stopping import BestEpoch
from fbpbench.training.model_files import load_model, model_file
from fbpbench_datasets.demo import Demo
from fbpbench_heads.attention import Attention
from fbpbench_vision.timm_models import Timm
from networks import Block, Residual, small_network
from support import interrupt_third_step, tiny

STILL = {"crop": "centre", "flip": False, "batch_size": 8}


class Patches(nn.Module):
    def forward(self, images):
        return {"map": images, "tokens": images.flatten(2).mT[:, :5], "mean": images.mean((2, 3))}


def patches():
    return api.Encoder(Patches(), api.Preprocess(4), "nothing")


def run(faces, backbone, head="linear", out="results", tune="full", **train):
    settings = {f"train.{name}": value for name, value in ({"epochs": 2} | train).items()}
    options = {"head": head, "tune": tune, "protocol": "8:2", "set": settings, "out": out}
    return tiny(dataset="folder", data_dir=faces, backbone=backbone, **options)


def scores(result):
    return result.predictions["prediction"].tolist()


@dataclass(frozen=True)
class Strict(Attention):
    def shaped_module(self, shapes, task, scale):
        parts = [("a/map", (3, 4, 4)), ("a/tokens", (5, 3)), ("a/mean", (3,)), ("b", (8,))]
        assert list(shapes.items()) == parts
        return super().shaped_module(shapes, task, scale)

    def terms(self, batch):
        assert list(batch.labels.shapes) == ["a/map", "a/tokens", "a/mean", "b"]
        return super().terms(batch)


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_head_is_told_the_parts_of_a_join_and_so_is_its_saved_model(faces, tune):
    result = run(faces, {"a": patches(), "b": small_network()}, Strict(), tune=tune, batch_size=8)
    images = [faces / name for name in result.predictions["image"]]
    again = fbpbench.predict(result, images)["prediction"].tolist()
    assert again == pytest.approx(scores(result), abs=1e-5)
    assert len(set(again)) > 1


def test_a_row_splits_into_the_parts_that_it_was_made_of():
    parts = Patches()(torch.rand(2, 3, 4, 4))
    flat = torch.cat([part.flatten(1) for part in parts.values()], 1)
    found = api.split_features(flat, {name: part.shape[1:] for name, part in parts.items()})
    torch.testing.assert_close(found, parts)


def test_tokens_are_read_in_batches(faces, monkeypatch):
    read, rows = [], Shards.rows
    monkeypatch.setattr(frozen, "_held_rows", lambda width: 8)
    monkeypatch.setattr(Shards, "rows", lambda s, keys: read.append(rows(s, keys)) or read[-1])
    result = run(faces, patches(), tune="frozen", batch_size=8)
    assert result.splits[0]["n_train"] > 16
    assert max(len(each) for each in read if each.shape[1] == 66) == 8


def test_a_part_that_is_no_tensor_is_refused():
    class Listing(nn.Module):
        def forward(self, images):
            return {"tokens": [images]}

    with pytest.raises(UserError, match="Each value of the dictionary"):
        tiny(backbone=api.Encoder(Listing(), api.Preprocess(4), "nothing"))


@pytest.mark.parametrize(
    ("model", "blocks", "shapes"),
    [
        ("test_vit", 0, {"tokens": (5, 64)}),
        ("test_vit", 2, {"tokens": (5, 64), "tokens-1": (5, 64)}),
        ("test_resnet", 0, {"map": (96, 1, 1)}),
    ],
)
def test_timm_gives_tokens_or_a_map(model, blocks, shapes):
    backbone = Timm(model=model, pretrained=False, size=32, blocks=blocks, tokens=True)
    parts = backbone.build().module(torch.zeros(2, 3, 32, 32))
    assert {name: part.shape[1:] for name, part in parts.items()} == shapes


def test_the_frozen_blocks_see_each_image_once_and_the_scores_stay(faces, monkeypatch):
    seen, forward = [], Block.forward

    def counting(self, maps):
        seen.append(0 if self.conv.weight.requires_grad else len(maps))
        return forward(self, maps)

    def work(**train):
        seen.clear()
        backbones = {"a": small_network(), "b": small_network()}
        return scores(run(faces, backbones, unfreeze=1, **STILL, **train)), sum(seen)

    monkeypatch.setattr(Block, "forward", counting)
    plain, cached = work(cache_prefix=False), work()
    assert cached[0] == pytest.approx(plain[0], abs=1e-5)
    assert work(lr=0.01, epochs=1)[1] == work(lr=0.01, epochs=3)[1] < cached[1] < plain[1]


class Skipping(Residual):
    """It also reads its first block, through a gate that is shut for now."""

    def forward(self, images):
        first = self.blocks[0](self.stem(images))
        return self.last((self.blocks[1](first) + 0 * first).flatten(1))


class Dropping(Residual):
    def __init__(self):
        super().__init__()
        self.blocks.insert(1, nn.Dropout(0.1))


@pytest.mark.parametrize(
    ("module", "last"), [(Residual, "blocks.1.0"), (Skipping, "blocks.0"), (Dropping, "blocks.0")]
)
def test_the_cut_comes_before_a_skip_connection_and_before_dropout(module, last):
    encoder = replace(small_network(), module=module())
    layers = arrange([("net", encoder)], encoder.module, FinetuneOptions(unfreeze=1))
    network = Network(encoder.module, nn.Identity(), nn.Identity(), layers)
    assert find_cut([encoder], network).stored == {last: (4, 2, 2)}


def test_the_backbone_stays_as_it_is_until_it_is_unfrozen(faces, monkeypatch):
    moved, start = [], small_network().module.state_dict()

    def validate(self, index):
        values = step(self, index)
        now = self.network.backbone.state_dict()
        moved.append(sum(not now[name].equal(start[name]) for name in start))
        return values

    step = frozen.Learner.step
    monkeypatch.setattr(frozen.Learner, "step", validate)
    run(faces, small_network(), epochs=4, unfreeze_at=0.5, patience=None, batch_size=8)
    assert moved == [0, 0, len(start), len(start)]


def test_unfreezing_resumes_exactly(faces, monkeypatch):
    options = {"epochs": 4, "unfreeze_at": 0.5, "unfreeze": 1, "average": True, **STILL}
    whole = run(faces, small_network(), out="whole", **options)
    interrupt_third_step(frozen.Learner, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        run(faces, small_network(), **options)
    resumed = run(faces, small_network(), **options)
    arrays = [load_model(model_file(r.folder, 1, 0)).fit.arrays for r in (whole, resumed)]
    torch.testing.assert_close(*arrays, rtol=0, atol=0)


def test_patience_waits_for_the_unfreezing():
    best = BestEpoch(2, grace=4)
    assert [best.improves(n) or best.settled for n in range(6)] == [1, 0, 0, 0, 0, 1]


def test_named_parts_have_their_own_rates():
    members = [("a", small_network()), ("b", small_network())]
    whole = join([encoder for _, encoder in members]).module

    def rates(*own):
        options = FinetuneOptions(lr=1, backbone_lr=2, rates=own)
        network = Network(whole, None, nn.Linear(8, 1), arrange(members, whole, options))
        groups = optimiser_for(network, options).param_groups
        found = {weight: group["lr"] for group in groups for weight in group["params"]}
        a, b = whole.members
        weights = a.last.weight, b.last.weight, b.stem.weight, network.head.bias
        return [found[weight] for weight in (*weights, network.head.weight)]

    assert rates("b:3", "b.stem:0", "head.bias:4") == [2, 3, 0, 4, 1]
    with pytest.raises(UserError, match=r"'b\.ste'.*members\.1\.stem"):
        rates("b.ste:1")
    with pytest.raises(UserError, match="takes PART:RATE"):
        rates("head:fast")


def test_each_epoch_of_a_network_gets_a_line_and_a_quick_heads_do_not(faces, capsys, monkeypatch):
    split = run(faces, small_network(), batch_size=8).splits[0]
    lines = [line for line in capsys.readouterr().err.splitlines() if ", epoch " in line]
    loss, validation = (split["curve"][name][1] for name in ("loss", "validation_loss"))
    assert len(lines) == 2
    assert f"epoch 2/2: loss {loss:.4g}, validation_loss {validation:.4g}, validation_" in lines[1]
    monkeypatch.setattr("fbpbench.training.loop.watching._QUICK_SECONDS", 60)
    run(faces, "pixels", tune="frozen")
    assert ", epoch " not in capsys.readouterr().err


def test_tensorboard_gets_the_curves_and_nothing_of_the_replay(faces, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    monkeypatch.setenv("FBPBENCH_TENSORBOARD", str(tmp_path / "events"))
    backbones = {"a": patches(), "b": small_network()}
    result = run(faces, backbones, Strict(), batch_size=8)
    (file,) = (tmp_path / "events").rglob("events.*")
    assert file.parent.parts[-3:] == (result.folder.name, "seed0-fold1", "training")
    found = events.EventAccumulator(str(file)).Reload()
    assert found.Tags()["scalars"] == ["loss", "validation_loss", "validation_rmse"]
    losses = [event.value for event in found.Scalars("loss")]
    assert losses == pytest.approx(result.splits[0]["curve"]["loss"], rel=1e-4)


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_test_labels_change_no_prediction_and_no_line(tune, cold, capsys, monkeypatch):
    load, train = Demo.load, {"epochs": 2, "rates": "head.0:0.01"}
    if tune == "full":
        train |= {"unfreeze": 1, "unfreeze_at": 0.5, **STILL}

    def relabelled(*arguments):
        data = load(*arguments)
        samples = [replace(s, score=5.0) if s.split == "test" else s for s in data.samples]
        return replace(data, samples=samples)

    def outcome():
        cold()
        settings = {f"train.{name}": value for name, value in train.items()}
        method = {"backbone": [patches(), small_network()], "head": "attention", "tune": tune}
        result = tiny(protocol="official", set=settings, **method)
        lines = [line for line in capsys.readouterr().err.splitlines() if ", epoch " in line]
        return result.metrics, scores(result), lines

    monkeypatch.setattr("fbpbench.training.loop.watching._QUICK_SECONDS", 0)
    honest = outcome()
    monkeypatch.setattr(Demo, "load", relabelled)
    changed = outcome()
    assert changed[0] != honest[0]
    assert changed[1:] == honest[1:]
    assert honest[2]


@pytest.mark.parametrize(
    ("train", "words"),
    [
        ({"backbone_lr": None}, "tuned whole"),
        ({"unfreeze": 0}, "only the head tuned"),
        ({"backbone_lr": 0.0}, "only the head tuned"),
        ({"unfreeze": 1}, "last block tuned"),
        ({"unfreeze": 2}, "last 2 blocks tuned"),
        ({"lora": 4}, "tuned by LoRA"),
        ({"lora": 4, "unfreeze": 2}, "LoRA in the last 2 blocks"),
    ],
)
def test_tables_say_how_much_was_tuned(train, words):
    result = SimpleNamespace(faces="aligned", config={"tune": "full", "train": train})
    assert manner(result) == f", aligned, {words}"


@pytest.mark.parametrize(
    ("options", "spared"), [({}, [".attn.proj", ".mlp.fc1", ".mlp.fc2", ""]), ({"blocks": 1}, [])]
)
def test_the_last_block_is_spared_the_patches_unless_they_are_read(options, spared, faces):
    backbone = Timm(model="test_vit", pretrained=False, size=32, **options)
    encoder = backbone.build()
    layers = arrange([("vit", encoder)], encoder.module, FinetuneOptions(unfreeze=2))
    cut = find_cut([encoder], Network(encoder.module, nn.Identity(), nn.Identity(), layers))
    assert [name.split("blocks.5")[1] for name in (*cut.layers, *cut.attending)] == spared
    plain, cached = (
        scores(run(faces, backbone, unfreeze=2, cache_prefix=on, precision="fp32", **STILL))
        for on in (False, True)
    )
    assert cached == pytest.approx(plain, abs=1e-4)
