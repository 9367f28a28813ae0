"""The named methods: their recipes, the options that override them, and their rows."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import sklearn.svm
import torch
from safetensors.torch import save_file
from torch import nn

import fbpbench
import layouts
from fbpbench.api import Labels, Scale, UserError
from fbpbench.config.registry import discover
from fbpbench.config.request import Request
from fbpbench.config.resolve import resolve
from fbpbench.runner.prepare import prepare
from fbpbench.training.loop.optimiser import optimiser_for
from fbpbench.training.samples.augment import Augmentation
from fbpbench_heads.svr import Svr
from fbpbench_vision.adaptive import AdaptiveConv
from fbpbench_vision.geometry import Ratios
from support import cli, cli_json, pictures

METHODS = {o.entry.name: o.load() for o in discover().offers if o.kind == "method"}
ON_DEMO = {"protocol": "8:2", "seeds": 1, "device": "cpu"}


@pytest.fixture(scope="module")
def scut(tmp_path_factory):
    return layouts.with_landmarks(layouts.scut(tmp_path_factory.mktemp("scut") / "data"))


def shortened(name, folder):
    """What must change for a test: no download, few pixels and few steps."""
    if name.startswith("scut-geometric"):
        return {}
    if name.startswith("clip"):
        small = {"model": "ViT-S-32-alt", "tag": "", "pretrained": False, "size": 32}
        small |= {"framing": "both", "patches": None}
        brief = {} if name == "clip-large" else {"head.epochs": 1}
        return {f"backbone.{key}": value for key, value in small.items()} | brief
    if name.startswith("diff-fbp"):
        corpus = pictures(folder / "corpus", [f"{n}.png" for n in range(4)], 900)
        dit = {"corpus": corpus, "size": 16, "depth": 1, "steps": 1, "batch_size": 2}
        return {f"backbone.{key}": value for key, value in dit.items()} | {"train.epochs": 1}
    settings = {"backbone.pretrained": False, "backbone.size": 32, "train.epochs": 1}
    if name.startswith("fbp-gan"):
        gan = {"source": "auxiliary", "auxiliary_dir": layouts.lsafbd(folder / "lsafbd")}
        settings |= {f"augmenter.{key}": value for key, value in gan.items()}
    if name == "order-learning":  # VGG16 has 134 million weights
        settings["backbone.model"] = "test_resnet"
    return settings | ({"backbone.size": 64} if name == "scut-alexnet" else {})


@pytest.mark.parametrize("name", METHODS)
def test_every_method_takes_a_step_under_paper(name, scut, tmp_path):
    options = {"dataset": "scut-fbp5500", "data_dir": scut, "faces": "whole", "device": "cpu"}
    request = Request(method=name, preset="paper", set=shortened(name, tmp_path), **options)
    experiment = prepare(resolve(request))
    config, fold = experiment.config, experiment.folds[0]
    augmentation = Augmentation(config.augmenter, experiment.dataset, experiment.context)
    data = augmentation.apply(fold.part, fold.plan, fold.split.test, 0)
    outcome = experiment.pipeline.fit(data, fold.pretraining, 0, tmp_path / "checkpoint")
    assert outcome.model.example.outputs.isfinite().all()
    assert name.startswith(("scut-geometric", "clip")) or outcome.curve["loss"][0] > 0
    assert name.startswith("fbp-gan") == (len(data.whole.samples) > len(fold.part.samples))


def test_the_papers_recipe_for_resnet_18():
    config = resolve(Request(method="scut-resnet18", dataset="scut-fbp5500", preset="paper"))
    train = config.train
    assert (train.optimiser, train.lr, train.backbone_lr, train.batch_size) == (
        "sgd",
        1e-3,
        None,
        16,
    )
    steps = [round(share * train.epochs * 4400 / 16, -3) for share in (*train.milestones, 1)]
    assert steps == [5000, 10000, 15000, 20000]
    assert (config.backbone.record["size"], config.faces, config.departures) == (224, "whole", [])


@pytest.mark.parametrize(
    ("name", "preset", "bias_decay", "dropouts"),
    [
        ("comboloss", "paper", 1e-3, []),
        ("2d-fap", "paper", 0.01, [0.2]),
        ("comboloss", "small", 0, []),
        ("2d-fap", "small", 0, []),
    ],
)
def test_a_papers_regularisation_is_built_or_listed(name, preset, bias_decay, dropouts):
    config = resolve(Request(method=name, dataset="scut-fbp5500", preset=preset))
    backbone, head = nn.BatchNorm1d(4), config.head.plugin.module(4, "regression", Scale())
    network = nn.ModuleDict({"backbone": backbone, "head": head})
    network.layers = SimpleNamespace(shares={})
    groups = optimiser_for(network, config.train).param_groups
    decays = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    assert [decays[p] for p in (backbone.weight, backbone.bias, head[-1].bias)] == [bias_decay] * 3
    assert decays[head[-1].weight] == config.train.weight_decay > 0
    assert [layer.p for layer in head[:-1]] == dropouts
    assert any("spares" in text for text in config.method.recipe.departures) == (preset == "small")


@pytest.mark.parametrize(
    ("name", "accuracies"),
    [("ma", [0.7696]), ("mb", [0.7732]), ("mo", [0.7769]), ("ro", [0.7705, 0.7238])],
)
def test_fbp_gans_published_accuracy_is_its_evaluate_acc(name, accuracies):
    assert [one.metrics["accuracy"] for one in METHODS[f"fbp-gan-{name}"].published] == accuracies


def test_a_checkpoints_framing_wins_over_a_recipes_and_the_users_over_both(tmp_path):
    def saved(job, faces):
        path = tmp_path / f"{job}-{faces}.safetensors"
        note = {"job": job, "faces": faces, "settings": {}}
        save_file({}, path, {"note": json.dumps(note)})
        return path

    def framing(method, preset, settings, **options):
        request = Request("scut-fbp5500", method=method, preset=preset, set=settings, **options)
        return resolve(request).faces

    aligned, whole = ({"backbone.checkpoint": saved("DiT", how)} for how in ("aligned", "whole"))
    assert framing("diff-fbp", "paper", aligned) == "aligned"
    assert framing("diff-fbp", "paper", aligned, faces="whole") == "whole"
    assert framing("diff-fbp", "paper", {"backbone.corpus": "train"}) == "whole"
    assert framing("diff-fbp", "small", whole) == "whole"
    assert (
        framing("fbp-gan-ro", "small", {"augmenter.checkpoint": saved("GAN", "whole")}) == "whole"
    )


@pytest.mark.parametrize(
    ("options", "departures"),
    [
        ({}, []),
        ({"head": "combo", "tune": "full", "set": {"head.hidden": 0}}, []),
        ({"set": {"train.epochs": 9, "head.hidden": 256}}, ["head.hidden", "train.epochs"]),
        ({"set": {"train.warmup": 0}}, ["train.warmup"]),
        ({"head": "mlp", "backbone": "dit"}, ["backbone.name", "head.name"]),
        ({"augmenter": "mixup", "faces": "whole"}, ["augmenter.name", "faces"]),
        ({"tune": "frozen"}, ["tune"]),
    ],
)
def test_other_options_override_a_method_and_are_its_departures(options, departures):
    config = resolve(Request(method="comboloss", dataset="scut-fbp5500", **options))
    assert config.departures == departures
    assert (config.train.patience is None) == (config.request.tune == "full")


def test_a_run_of_a_method_from_the_command_line():
    flags = "--method=comboloss", "--backbone=pixels", "--protocol=8:2", "--seeds=1"
    record = cli_json("run", *flags, "--set=dataset.n_samples=60", "--set=train.warmup=0")
    config, result = record["config"], fbpbench.load(Path("results", record["id"]))
    assert (config["method"], config["head"]["name"], config["tune"]) == (
        "comboloss",
        "combo",
        "full",
    )
    assert "demo, backbone=pixels, dataset.n_samples=60, train.warmup=0" in str(result)
    assert "Xu and Xiang, arXiv" in str(result)
    assert "departures" not in str(fbpbench.verify(result))
    assert "comboloss" in cli("plugins").stdout
    assert "--set train.epochs=200" in cli("plugins", "show", "comboloss").stdout
    assert "comboloss" in cli("run", "--method=combolos", fails=True).stderr


def test_a_page_sets_a_method_beside_its_published_figure(scut):
    options = {"method": "scut-geometric", "dataset": "scut-fbp5500", "data_dir": scut}
    ours, other = fbpbench.run(**options), fbpbench.run(head="ridge", **options)
    fbpbench.verify(ours, scut)
    assert "(given landmarks)" in str(fbpbench.ensemble([ours, other], data_dir=scut))
    cli("leaderboard")
    cli("leaderboard", "--format=html")
    (page,) = (path.read_text("utf-8") for path in Path("results").glob("scut*.md"))
    section = page.partition("## Beside the published figures")[2].partition("\n## ")[0]
    (row,) = (line for line in section.splitlines() if "| #" in line)
    assert f"{ours.metrics['pcc']['mean']:.4f} / 0.6738" in row
    assert f"{ours.splits[0]['n_train']} images" in row
    assert "these are our own" in section
    assert "these are our own" in Path("results/index.html").read_text("utf-8")


def test_other_landmarks_make_another_run_and_damaged_ones_are_refused(tmp_path):
    folder = layouts.with_landmarks(layouts.scut(tmp_path / "data"))
    request = Request(method="scut-geometric", dataset="scut-fbp5500", data_dir=folder)
    before, (_, first, second, *_) = prepare(resolve(request)).id, sorted(folder.rglob("*.pts"))
    first.write_bytes(second.read_bytes())
    assert prepare(resolve(request)).id != before
    first.write_bytes(second.read_bytes()[:-4])
    with pytest.raises(UserError, match=f"{first.name} is damaged"):
        prepare(resolve(request))


def test_a_loss_is_tested_against_the_same_run_with_squared_error():
    def run(head, **settings):
        settings = {"dataset.n_samples": 60, "train.epochs": 1} | settings
        return fbpbench.run(backbone="pixels", head=head, set=settings, **ON_DEMO).id

    control, combo = run("squared"), run("combo")
    others = run("combo", **{"head.hidden": 8}), run("combo", **{"train.epochs": 2})
    found = fbpbench.table().set_index("run")["control"]
    assert found[combo] == control
    assert found[[control, *others]].isna().all()


def test_the_ratios_do_not_change_when_a_face_is_moved_turned_or_scaled():
    points = torch.rand(1, 86, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    points[0, [0, 11, 5, 17]] = points.new_tensor([[2, 0], [2, 6], [0, 3], [4, 3]])
    turn = points.new_tensor([[math.cos(1), math.sin(1)], [-math.sin(1), math.cos(1)]])
    ratios = Ratios()(None, points)
    assert (ratios.shape, ratios[0, 0].item()) == ((1, 18), 1.5)
    assert Ratios()(None, 3 * points @ turn + 7).allclose(ratios)


@pytest.mark.parametrize("keep", [True, False], ids=["tuning", "rebirth"])
def test_an_adaptive_convolution_equals_one_with_each_images_own_kernel(keep):
    conv = nn.Conv2d(2, 3, 3, stride=2, padding=1)
    weight, layer = conv.weight * keep, AdaptiveConv(conv, keep)
    nn.init.normal_(layer.u), nn.init.normal_(layer.v)
    images, layer.z = torch.randn(2, 2, 5, 5), torch.tensor([0.5, -2]).view(2, 1, 1, 1)
    for image, z, output in zip(images, layer.z, layer(images), strict=True):
        expected = nn.functional.conv2d(image, weight + z * layer.u + layer.v, conv.bias, 2, 1)
        assert output.allclose(expected, atol=1e-4)


def test_svr_predicts_what_scikit_learn_does():
    x = torch.randn(60, 4, generator=torch.Generator().manual_seed(0))
    y, rows = 50 + 10 * x[:, 0].sin(), torch.arange(60)
    labels = Labels("regression", Scale(), y, None, None, {}, rows < 0, rows)
    scaled = (x - x.mean(0)) / x.std(0, correction=0)
    model = sklearn.svm.SVR(gamma=0.3 / 4).fit(scaled, (y - y.mean()) / y.std())
    expected = model.predict(scaled) * y.std().item() + y.mean().item()
    assert Svr().predict(Svr().fit(x, labels, None, 0), x).tolist() == pytest.approx(
        expected, abs=0.02
    )
