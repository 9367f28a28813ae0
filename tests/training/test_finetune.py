"""`--tune full`: which weights train, what is saved, refitting, and resuming inside an epoch."""

import itertools
import sys
from copy import deepcopy
from pathlib import Path

import pytest
import timm
import torch

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.training.encoders.layers import arrange
from fbpbench.training.loop.learner import Learner
from fbpbench.training.loop.network import Network
from fbpbench.training.loop.optimiser import optimiser_for
from fbpbench.training.model_files import load_model, model_file
from networks import small_network
from support import predictions, tiny


def tuned(faces, out="results", backbone=None, **train):
    settings = {f"train.{name}": value for name, value in ({"batch_size": 8} | train).items()}
    options = {"head": "linear", "tune": "full", "protocol": "8:2", "set": settings, "out": out}
    return tiny(dataset="folder", data_dir=faces, backbone=backbone or small_network(), **options)


def saved(result):
    arrays = load_model(model_file(result.folder, 1, 0)).fit.arrays
    return {k.removeprefix("backbone."): v for k, v in arrays.items() if k.startswith("backbone.")}


def assert_predicts_as_tested(result, faces):
    """The model is read from its files, which must hold all that the training changed."""
    tested = result.predictions
    again = fbpbench.predict(result, [faces / name for name in tested["image"]])
    assert again["prediction"].tolist() == pytest.approx(tested["prediction"].tolist(), abs=1e-5)


def arranged(encoder, **options):
    return arrange([("net", encoder)], encoder.module, FinetuneOptions(**options))


def test_only_the_last_blocks_train_and_only_they_are_saved(faces, cold):
    result, start = tuned(faces, unfreeze=1), small_network().module.state_dict()
    arrays = saved(result)
    assert set(arrays) == {name for name in start if name.startswith(("blocks.1.1.", "last."))}
    for name in ("blocks.1.1.conv.weight", "blocks.1.1.norm.running_mean", "last.weight"):
        assert not arrays[name].equal(start[name])
    cold()
    assert_predicts_as_tested(result, faces)  # so the frozen norms' statistics did not move


def test_joined_backbones_each_keep_their_own_frozen_part(faces):
    result = tuned(faces, backbone=[small_network(), "pixels"], unfreeze=0)
    assert not saved(result)
    assert_predicts_as_tested(result, faces)


def test_each_block_learns_at_a_share_of_the_next_ones_rate():
    encoder, options = small_network(), {"layer_decay": 0.5, "backbone_lr": 8, "lr": 1}
    network = Network(encoder.module, None, torch.nn.Linear(8, 1), arranged(encoder, **options))
    groups = optimiser_for(network, FinetuneOptions(**options)).param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    layers = "stem", "blocks.0.conv", "blocks.1.0.norm", "blocks.1.1.conv", "last"
    assert [rates[encoder.module.get_submodule(n).weight] for n in layers] == [1, 2, 4, 8, 8]
    assert rates[network.head.weight] == 1


@pytest.mark.parametrize(
    ("model", "size", "trained"),
    [("resnet18", 32, ("layer4.",)), ("test_vit", 160, ("blocks.4.", "blocks.5.", "norm."))],
)
def test_the_blocks_of_published_networks_are_found(model, size, trained):
    module = timm.create_model(model, num_classes=0)
    layers = arranged(api.Encoder(module, api.Preprocess(size), ""), unfreeze=2)
    names = set(module.state_dict())
    assert names - layers.fixed == {name for name in names if name.startswith(trained)}


def test_lora_trains_and_saves_only_its_adapters(faces):
    pytest.importorskip("peft")
    result = tuned(faces, lora=2, unfreeze=2, backbone_lr=0.01)
    arrays = saved(result)
    adapted = {name.partition(".lora_")[0] for name in arrays}
    assert adapted == {"blocks.1.0.conv", "blocks.1.1.conv", "last"}
    assert arrays["last.lora_B.default.weight"].shape == (8, 2)
    assert arrays["last.lora_B.default.weight"].abs().min() > 0
    assert_predicts_as_tested(result, faces)


class Attending(torch.nn.Module):
    """torch's own transformer, which in evaluation reads every weight and calls no layer."""

    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(24, 2, 8, dropout=0, batch_first=True)
        self.blocks = torch.nn.Sequential(layer)

    def forward(self, images):
        return self.blocks(images.transpose(1, 2).flatten(2)).flatten(1)


def transformer(name):
    small = {"img_size": 32, "embed_dim": 16, "num_classes": 0}
    if name == "torch":
        return api.Encoder(Attending(), api.Preprocess(8), "nothing")
    if name == "clip":
        module = pytest.importorskip("open_clip").transformer.VisionTransformer(32, 16, 16, 1, 2, 1)
    elif name.startswith("swin"):
        module = timm.create_model(name, depths=(2,), num_heads=(2,), **small)
    else:
        module = timm.create_model(name, depth=1, num_heads=2, **small)
    return api.Encoder(module, api.Preprocess(32), "nothing")


@pytest.mark.parametrize(
    ("name", "attention"),
    [
        ("beit_base_patch16_224", ["qkv", "attn.proj"]),
        ("eva02_tiny_patch14_224", ["qkv", "attn.proj"]),
        ("swinv2_tiny_window8_256", ["qkv", "attn.proj"]),
        ("clip", ["in_proj_weight", "out_proj"]),
        ("torch", ["in_proj_weight", "out_proj"]),
    ],
)
def test_lora_adapts_attention_and_every_adapter_takes_part(name, attention):
    pytest.importorskip("peft")
    encoder = transformer(name)
    module, images = encoder.module.eval(), torch.randn(2, 3, *[encoder.preprocess.size] * 2)
    for parameter in module.parameters():  # SwinV2's norms start at zero, and pass no gradient
        parameter.data.normal_(0, 0.3)
    start, layers = module(images), arranged(encoder, lora=2)
    torch.testing.assert_close(module(images), start)
    trained = {key: p for key, p in module.named_parameters() if p.requires_grad}
    assert trained.keys() == {key for key, _ in module.named_parameters()} - layers.fixed
    assert all(".lora_" in key for key in trained)
    assert all(any(part in key for key in trained) for part in attention)
    for parameter in trained.values():
        parameter.data.normal_(0, 0.3)
    features = module(images)
    features.square().sum().backward()
    assert [key for key, p in trained.items() if p.grad is None or not p.grad.any()] == []
    with torch.no_grad():
        torch.testing.assert_close(module(images), features, atol=1e-4, rtol=1e-4)


def test_adapted_attention_is_saved_and_read_again(faces):
    pytest.importorskip("peft")
    result = tuned(faces, backbone=transformer("torch"), lora=2, backbone_lr=0.01)
    assert saved(result)["blocks.0.self_attn.parametrizations.in_proj_weight.0.lora_B"].any()
    assert_predicts_as_tested(result, faces)


def test_an_earlier_lora_model_with_no_adapters_in_attention_predicts_as_before():
    peft = pytest.importorskip("peft")
    encoder, images = transformer("clip"), torch.randn(2, 3, 32, 32)
    plain = [key for key, m in encoder.module.named_modules() if type(m) is torch.nn.Linear]
    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=plain)
    earlier = peft.inject_adapter_in_model(config, deepcopy(encoder.module))
    network = Network(encoder.module, None, None, arranged(encoder, lora=2))
    for key, parameter in (*earlier.named_parameters(), *network.named_parameters()):
        if ".lora_" in key:
            parameter.data.normal_()
    arrays = {f"backbone.{k}": v for k, v in earlier.state_dict().items() if ".lora_" in k}
    network.restore(api.Fit(arrays))
    torch.testing.assert_close(encoder.module(images), earlier.eval()(images))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unfreeze": 4}, "has 3 blocks"),
        ({"lora": 2}, "needs peft"),
        ({"lora": 2, "unfreeze": 0}, "needs a block"),
        ({"refit": True, "patience": None}, "no effect"),
        ({"schedule": "step"}, "needs train.milestones"),
        ({"milestones": "0.5"}, "needs train.schedule=step"),
        ({"schedule": "step", "milestones": "0.5,0.2"}, "must rise"),
        ({"schedule": "step", "milestones": "0.5", "factors": "1,2"}, "one value for each"),
    ],
)
def test_options_that_cannot_work_are_refused_first(options, message, faces, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(UserError, match=message):
        tuned(faces, **options)
    assert not Path("results").exists()


def test_a_refit_trains_afresh_on_every_image_for_the_chosen_epochs(faces):
    options = {"epochs": 6, "patience": 1, "schedule": "constant", "lr": 0.1}
    stopped, refitted = tuned(faces, **options), tuned(faces, refit=True, **options)
    epoch = stopped.splits[0]["chosen"]["epoch"]
    whole = tuned(faces, **options | {"epochs": epoch, "patience": None})
    assert epoch < 6
    assert predictions(refitted) == predictions(whole) != predictions(stopped)
    assert refitted.validation == stopped.validation
    assert (refitted.splits[0]["n_train"], refitted.splits[0]["n_held_out"]) == (40, 0)
    fbpbench.verify(refitted, faces)
    assert not list(refitted.folder.glob("*.safetensors"))


@pytest.mark.parametrize("batch", [7, 12], ids=["in the second epoch", "in the refit"])
def test_training_resumes_at_the_batch_where_it_stopped(batch, faces, monkeypatch):
    options = {"epochs": 2, "refit": True, "unfreeze": 2, "average": True}
    unbroken = tuned(faces, "unbroken", **options)
    descend, begun = Learner._descend, []
    turns = (turn for turn in itertools.count())  # unlike a number, this is not hashed as code

    def interrupting(self, *arguments):
        begun.append(self._taken)
        if next(turns) == batch:
            raise KeyboardInterrupt
        return descend(self, *arguments)

    monkeypatch.setattr("fbpbench.training.loop.steps.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Learner, "_descend", interrupting)
    with pytest.raises(KeyboardInterrupt):
        tuned(faces, **options)
    resumed = tuned(faces, **options)
    assert begun[batch] == begun[batch + 1] == 2
    assert predictions(resumed) == predictions(unbroken)
    assert resumed.validation == unbroken.validation
    assert resumed.splits[0]["curve"] == unbroken.splits[0]["curve"]
