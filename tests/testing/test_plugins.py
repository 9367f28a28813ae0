"""Finding, checking and starting plugins."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import layouts
from fbpbench.api import UserError
from fbpbench.config.plugins import find_plugin
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.testing import check_plugin
from support import COMMAND, TINY_DIT, TINY_GAN, cli, cli_json, own_dataset, tiny

FIRST_PARTY = [
    (offer.kind, offer.entry.name)
    for offer in discover().offers
    if offer.package == "fbpbench" and offer.kind != "command"
]
CHECKED_IN_TEST_VISION = {
    "alexnet",
    "vit",
    "resnext",
    "mobilevit",
    "resnet18",
    "dinov2",
    "clip",
    "timm",
    "open-clip",
}
SETTINGS = {"dit": TINY_DIT, "gan": TINY_GAN, "omega": TINY_GAN}
SETTINGS["diff-fbp"] = SETTINGS["diff-fbp-long"] = {"backbone.corpus": "train"}
SETTINGS["adaptive"] = {"backbone.model": "test_resnet", "backbone.pretrained": False}
FOLDERS = {
    "scut-fbp5500": layouts.scut,
    "mebeauty": layouts.mebeauty,
    "lsafbd": layouts.lsafbd,
    "omi": layouts.omi,
    "folder": own_dataset,
}

BACKBONE = """
    class Net(nn.Module):
        def forward(self, x):
            return ({}).flatten(1)

    @dataclass(frozen=True)
    class Plugin(api.Backbone):
        def build(self):
            return api.Encoder(Net(), api.Preprocess(4), "nothing")
"""
HEAD = """
    @dataclass(frozen=True)
    class Plugin(api.FittedHead):
        def check(self, part):
            if part.task != "regression":
                raise api.UserError("Scores only.")
        def fit(self, features, labels, inner, seed):
            return api.Fit({{"mean": {}}})
        def predict(self, fit, features):
            return {}
"""
AUGMENTER = """
    @dataclass(frozen=True)
    class Plugin(api.Augmenter):
        def plan(self, part, context):
            return api.Plan(1)
        def augment(self, part, seed, context):
            return {}
"""


@pytest.mark.parametrize(
    ("kind", "name"), [p for p in FIRST_PARTY if p[1] not in CHECKED_IN_TEST_VISION]
)
def test_first_party_plugins_keep_their_contracts(kind, name, tmp_path):
    folder = FOLDERS[name](tmp_path / "data") if name in FOLDERS else None
    check_plugin(kind, name, SETTINGS.get(name, {}), folder)


@pytest.mark.parametrize(
    ("kind", "source", "claim"),
    [
        ("backbone", BACKBONE.format("x - x.mean(0)"), "independent of the batch"),
        ("backbone", BACKBONE.format("x.cumsum(0)"), "independent of the order"),
        ("backbone", BACKBONE.format("x.mul_(2)"), "input unchanged"),
        ("backbone", BACKBONE.format("x + os.urandom(1)[0] + time.time() % 1"), "same seed"),
        ("backbone", BACKBONE.format("x.log()"), "NaN"),
        (
            "head",
            HEAD.format("labels.scores.sub_(1).mean()", "features[:, 0]"),
            "training data unchanged",
        ),
        (
            "head",
            HEAD.format("torch.tensor(time.time() % 1)", "features[:, 0] * fit.arrays['mean']"),
            "same seed",
        ),
        (
            "head",
            HEAD.format("torch.zeros(1)", "features[:, 0] - features.mean()"),
            "independent of the batch",
        ),
        ("head", HEAD.format("torch.zeros(1)", "features"), "returned the shape"),
        ("augmenter", AUGMENTER.format("[replace(part.samples[0], label=9)]"), "out of range"),
        ("augmenter", AUGMENTER.format("[part.samples.pop()]"), "inputs unchanged"),
        ("augmenter", AUGMENTER.format("part.samples[:2]"), "2, not 1"),
        (
            "augmenter",
            AUGMENTER.format("[replace(part.samples[0], score=2 + time.time() % 1)]"),
            "same seed",
        ),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_the_checks_catch_a_broken_contract(kind, source, claim, site):
    site.plugin(kind, "own", source)
    with pytest.raises(AssertionError, match=claim):
        check_plugin(kind, "own")
    assert claim in cli("plugins", "check", "own", fails=True).stdout


def test_the_checks_catch_a_datasets_bad_label(tmp_path):
    folder = own_dataset(tmp_path / "faces")
    with pytest.raises(AssertionError, match="outside 1 to 2"):
        check_plugin("dataset", "folder", {"dataset.score_range": "1,2"}, folder)


def test_new_packages_install_and_run_through_their_entry_points(site):
    for kind in PLUGIN_KINDS:
        cli("plugins", "new", kind, f"my-{kind}")
    folders = [f"./fbpbench-my-{kind}" for kind in PLUGIN_KINDS]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--quiet", "--target", site.folder, *folders], check=True)
    flags = [f"--{kind}=my-{kind}" for kind in PLUGIN_KINDS]
    subprocess.run([*COMMAND, "run", *flags, "--set=train.epochs=10"], check=True)
    assert "my-backbone + my-augmenter + my-head" in Path(
        cli("leaderboard").stdout.split()[0]
    ).read_text("utf-8")
    tests = [f"{folder}/tests" for folder in folders]
    outcome = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests], capture_output=True, text=True
    )
    assert "4 passed" in outcome.stdout, outcome.stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../up", "cannot be a name"),
        ("mlp", "already uses"),
        ("heads", "already uses"),
        ("mine", "exists"),
    ],
)
def test_new_refuses_a_name_that_would_clash(name, message):
    Path("fbpbench-mine").mkdir()
    assert message in cli("plugins", "new", "head", name, fails=True).stderr


def test_listing_and_show(site):
    site.plugin("backbone", "own", BACKBONE.format("x"))
    expected = {"kind": "backbone", "name": "own", "summary": "A plugin for a test"}
    assert expected | {"package": "guest_own", "version": "1.2"} in cli_json("plugins")["plugins"]
    for kind, name in (pair for pair in FIRST_PARTY if pair[0] != "method"):
        shown = cli("plugins", "show", name).stdout
        options = fields(find_plugin(kind, name, discover()).cls)
        assert all(f"\n{kind}.{option.name} " in shown for option in options)
        assert ("It has no options." in shown) == (not options)
    assert "\ntrain.backbone_lr " in cli("plugins", "show", "train").stdout
    (steps,) = (
        line for line in cli("plugins", "show", "dit").stdout.splitlines() if ".steps" in line
    )
    assert steps.split()[:5] == ["backbone.steps", "1000", "150", "2000", "200000"]
    assert "Did you mean 'ridge'" in cli("plugins", "show", "rigde", fails=True).stderr


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ("import absent_library", "No module named 'absent_library'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("from fbpbench.api import *\n@hookimpl\ndef fbpbench_backbone(): ...", "unknown hook"),
        (
            "from fbpbench.api import *\n@hookimpl\n"
            "def fbpbench_heads(): return [Entry('a', '', '', 2)]",
            "API 2",
        ),
    ],
)
def test_a_broken_package_stops_only_the_runs_that_need_it(hooks, cause, site):
    site.plugin("backbone", "own", "", hooks=hooks)
    assert cause in cli("plugins").stdout
    assert tiny(protocol="8:2").splits
    with pytest.raises(UserError, match=f"guest_own failed to load.*{cause}"):
        tiny(backbone="own")


def test_a_plugin_is_imported_only_when_used(site):
    site.plugin("backbone", "own", "import absent_library")
    assert tiny(protocol="8:2").splits
    with pytest.raises(UserError, match=r"'own' from guest_own failed to import.*absent_library"):
        tiny(backbone="own")


def test_one_name_from_two_packages(site, monkeypatch):
    site.plugin("backbone", "pixels", BACKBONE.format("x"), package="guest_rival")
    with pytest.raises(UserError, match="fbpbench and guest_rival"):
        tiny()
    assert {failure["package"] for failure in cli_json("plugins")["failures"]} == {
        "fbpbench",
        "guest_rival",
    }
    monkeypatch.setenv("FBPBENCH_DISABLE", "Guest-Rival, fbpbench_gan")
    assert tiny(protocol="8:2").config["backbone"]["size"] == 16
    with pytest.raises(UserError, match="fbpbench_gan is switched off"):
        tiny(augmenter="omega")


def test_a_head_is_checked_on_the_attributes_of_another_dataset(tmp_path):
    folder = own_dataset(tmp_path / "faces", ethnicity=lambda n: "ab"[n % 2])
    refused = cli("plugins", "check", "rank", "--data-dir", folder, fails=True)
    assert "Set head.same to ethnicity or none" in refused.stdout
    passed = cli("plugins", "check", "rank", "--data-dir", folder, "--set=head.same=ethnicity")
    assert "regression: is independent of the batch" in passed.stdout
