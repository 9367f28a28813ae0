"""What must work on an accelerator. `test_accelerators.py` runs this file with pytest, in a process
of its own: on the pretend device, and on a real one where there is one."""

import os
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace

import pytest
import torch

import fbpbench
from fbpbench.api import UserError
from fbpbench.config.plugins import choose_one
from fbpbench.data.images.pixel_cache import CachedPixels
from fbpbench.runner.command_context import CommandContext
from fbpbench_datasets.demo import Demo
from fbpbench_gan.groups import by_class
from fbpbench_heads.neural import Linear
from support import TINY_DIT, TINY_GAN, as_flags, cli, tiny

PRETENDING = os.environ["TEST_DEVICE"] == "pretend"
if PRETENDING:
    from pretend import log, pretending

FEW = {"dataset.n_samples": 30}
RANDOM = {"backbone.pretrained": False, "backbone.size": 32}
VIT = RANDOM | {"backbone.model": "test_vit"}
RESNET = RANDOM | {"backbone.model": "test_resnet"}
ONCE = {"train.epochs": 1}
STILL = {"train.epochs": 2, "train.unfreeze": 1, "train.crop": "none", "train.flip": False}
SMALL_DIT = {"backbone.window": 2, "backbone.layer": "mlp", "backbone.mirror": True}
SMALL_DIT |= {"backbone.components": 6, "backbone.scales": "0.75,1", "backbone.optimiser": "muon"}
GUIDED = {"augmenter.guided": True, "augmenter.patch": 2, "augmenter.size": 16}
PROJECTED = {"augmenter.auxiliary": "folder", "augmenter.auxiliary_dir": "faces"}


@dataclass(frozen=True)
class Marked(Demo):
    def load(self, path, wanted, files):
        data, points = super().load(path, wanted, files), torch.rand(self.n_samples, 86, 2).tolist()
        marked = zip(data.samples, points, strict=True)
        return replace(
            data, samples=[replace(s, landmarks=tuple(map(tuple, p))) for s, p in marked]
        )


FITTED = (
    "ridge",
    "kernel",
    "blend",
    "svr",
    "constant",
)  # each at its own size, so that none is cached
HEADS = "mlp", "ldl", "squared", "combo", "histogram", "dual", "comparator", "robust"
RUNS = [
    *({"head": head, "set": {"backbone.size": size}} for size, head in enumerate(FITTED, 4)),
    *({"head": head, "set": ONCE} for head in HEADS),
    {"head": "rank", "set": ONCE | {"head.same": "hair"}},
    {"head": "mlp", "task": "classification"},
    {"backbone": "dit", "set": SMALL_DIT | {"backbone.grid": 3}},
    {
        "backbone": "timm",
        "set": VIT | {"backbone.size": 48, "backbone.blocks": 1, "backbone.pooling": "grid"},
    },
    {"backbone": "open-clip", "set": RANDOM | {"backbone.model": "ViT-S-32-alt"}},
    {"backbone": "timm", "set": VIT | {"backbone.patches": 2, "backbone.centre": 0.8}},
    {"head": "blend", "task": "classification", "set": {"head.exact_limit": 10, "head.centres": 9}},
    {"backbone": "alexnet", "set": {"backbone.pretrained": False}},
    {
        "backbone": "timm",
        "head": "linear",
        "tune": "full",
        "augmenter": "mixup+jitter+randaugment",
        "set": RESNET | ONCE,
    },
    {
        "backbone": "timm",
        "head": "linear",
        "tune": "full",
        "set": VIT | ONCE | {"train.unfreeze": 1},
    },
    {"backbone": "timm", "head": "linear", "tune": "full", "set": VIT | ONCE | {"train.lora": 2}},
    {"backbone": "timm", "head": "attention", "set": VIT | ONCE | {"backbone.tokens": True}},
    {
        "backbone": "timm",
        "head": "attention",
        "tune": "full",
        "set": RESNET | STILL | {"backbone.tokens": True, "train.unfreeze_at": 0.5},
    },
    {"backbone": "geometry", "dataset": Marked()},
    {
        "backbone": "adaptive",
        "head": "linear",
        "tune": "full",
        "set": RESNET | ONCE | {"backbone.attributes": "hair:long:short"},
    },
    {"augmenter": "gan"},
    {"augmenter": "omega", "set": GUIDED | PROJECTED},
]


@pytest.fixture(autouse=True)
def on_the_device(request):
    """Only heads that use the device may put float64 there, since MPS never runs them."""
    with pretending() if PRETENDING else nullcontext():
        yield
    if PRETENDING:
        operations, doubles = log.operations, dict(log.float64)
        log.__init__()
        assert operations
        assert bool(doubles) == ("'kernel'" in request.node.name or "'blend'" in request.node.name)


def run(**options):
    return tiny(protocol="8:2", device="auto", **options | {"set": FEW | options.get("set", {})})


@pytest.mark.parametrize("options", RUNS, ids=str)
def test_a_run_and_its_models(options, faces, random_vgg):
    if "augmenter.auxiliary" in options.get("set", {}):
        options = options | {"set": options["set"] | random_vgg}
    result = run(**options)
    assert result.splits[0]["hardware"]["device"] != "cpu"
    if options.get("backbone") in ("adaptive", "geometry"):  # they cannot score a bare image
        return
    there, here = (fbpbench.predict(result, faces / "000.png", device=d) for d in ("auto", "cpu"))
    assert list(there["prediction"]) == pytest.approx(list(here["prediction"]), abs=0.1)


def test_the_commands(faces, random_vgg):
    settings = as_flags(TINY_DIT | SMALL_DIT)
    cli("dit", "pretrain", "--preset=demo", "--corpus", faces, "--out=dit", *settings)
    cli("dit", "sample", "dit", "--count=1", "--steps=2")
    settings = as_flags(TINY_GAN | GUIDED | FEW)
    cli("gan", "train", "--dataset=demo", "--out=gan", "--kid=none", *settings)
    cli("gan", "sample", "gan", "--count=1")
    cli("gan", "project", "gan", faces / "000.png", *as_flags(random_vgg))
    cli("evaluate", run().folder, "--dataset=folder", "--data-dir", faces)


@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "dit"},
        {"augmenter": "gan"},
        {"head": "linear", "tune": "full", "set": {"train.batch_size": 8, "train.patience": None}},
    ],
    ids=str,
)
def test_most_batches_are_read_early_and_none_in_vain(options, monkeypatch, cold):
    cold()
    early, asked = [], []
    read, get = CachedPixels._read, CachedPixels.__getitem__

    def reading(self, rows):
        if threading.current_thread() is not threading.main_thread():
            early.append(rows)
        return read(self, rows)

    def getting(self, rows):
        asked.append(tuple(rows.tolist()))
        return get(self, rows)

    monkeypatch.setattr(CachedPixels, "_read", reading)
    monkeypatch.setattr(CachedPixels, "__getitem__", getting)
    run(**options)
    assert len(early) >= 3
    assert set(early[:-1]) <= set(asked)  # the last is for a step that never comes


@dataclass(frozen=True)
class Forgetful(Linear):
    def loss(self, outputs, labels):
        return ((outputs - labels.target) * torch.ones(len(outputs))).square().mean()


def test_a_tensor_that_was_left_on_the_cpu_fails():
    with pytest.raises(UserError, match="same device"):
        run(head=Forgetful())


@pytest.mark.skipif(not PRETENDING, reason="only the pretend device counts")
@pytest.mark.parametrize("model", ["dit", "gan", "guided"])
def test_a_training_step_waits_at_most_five_times(model):
    context = CommandContext("auto", "auto")
    part = context.training_part(1, set=FEW)
    if model == "dit":
        plugin = choose_one("backbone", "dit", "demo", TINY_DIT | SMALL_DIT).plugin
        job = plugin.job([sample.image for sample in part.samples])
    else:
        settings = TINY_GAN | (GUIDED if model == "guided" else {})
        job = choose_one("augmenter", "omega", "demo", settings).plugin.job(
            by_class(part.samples, part.scale)
        )
    trainer = job.start(context)
    for index in range(3):
        log.waits.clear()
        trainer.step(index)
        assert 0 < log.waits.total() <= 5, log.waits
