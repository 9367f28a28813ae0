"""A stored feature, model or result is used again exactly when nothing that made it has changed."""

import importlib
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import fbpbench_dit
import fbpbench_gan
import guests
from fbpbench.api import UserError
from fbpbench.training.jobs import Jobs
from support import ROOT, TINY_DIT, TINY_GAN, cli, launch, own_dataset, picture, predictions, tiny

OWN = {"head": "own", "protocol": "8:2"}
CODE = "guest_own/code.py"


def first_prediction(**method):
    return float(predictions(tiny(**method))[0]["prediction"])


def assert_made_again(before, cold, **method):
    after = predictions(tiny(**method))
    assert after != before
    cold()
    assert after == predictions(tiny(out="fresh", **method))


def test_an_unchanged_run_is_not_repeated():
    first = tiny()
    written = (first.folder / "predictions.csv").stat().st_mtime_ns
    assert tiny(name="renamed").record == {**first.record, "name": "renamed"}
    assert tiny().record["name"] == "renamed"
    assert (first.folder / "predictions.csv").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("shift", "imports", "file", "old", "new"),
    [
        ("0.0", "", CODE, "+ 0.0", "+ 1.0"),
        ("SHIFT", "SHIFT = 0.0", CODE, "= 0.0", "= 1.0"),
        ("guest_tools.shift()", "import guest_tools", "guest_tools.py", "0.0", "1.0"),
        ("shift()", "from guest_tools import shift", "guest_tools.py", "0.0", "1.0"),
        ("getattr(guest_tools, 'shift')()", "import guest_tools", "guest_tools.py", "0.0", "1.0"),
        (
            "late()",
            "def late():\n import guest_tools as t\n return t.shift()",
            "guest_tools.py",
            "0.0",
            "1.0",
        ),
        (
            "SHIFT",
            "SHIFT = float(pathlib.Path(__file__).with_name('c.json').read_text())",
            "guest_own/c.json",
            "0.0",
            "1.0",
        ),
    ],
    ids=["method", "constant", "module", "function", "getattr", "late import", "data"],
)
def test_an_edit_while_python_runs_is_refused_until_a_restart(shift, imports, file, old, new, site):
    guests.fitted_head(site, shift, imports)
    site.write("guest_tools.py", "def shift(): return 0.0")
    site.write("guest_own/c.json", "0.0")
    before = first_prediction(**OWN)
    site.edit(file, old, new)
    with pytest.raises(UserError, match=r"has changed since Python loaded it.*Restart Python"):
        tiny(**OWN)
    site.restart()
    assert first_prediction(**OWN) == pytest.approx(before + 1)


def test_an_edit_between_the_import_and_the_first_run_is_refused_until_a_reload(site):
    guests.fitted_head(site)
    module = importlib.import_module("guest_own.code")
    site.edit(CODE, "+ 0.0", "+ 1.0")
    with pytest.raises(UserError, match="Restart Python"):
        tiny(**OWN)
    importlib.reload(module)
    assert first_prediction(**OWN) > 3.5


def test_comments_docstrings_line_ends_and_unused_code_change_nothing(site):
    guests.fitted_head(site)
    tiny(**OWN)
    guests.fitted_seeds()
    site.edit(CODE, ", seed):\n", ', seed):\n        """Fits."""\n\n        # A comment\n')
    site.edit(CODE, "FittedHead):\n", 'FittedHead):\n    """A head."""\n')
    site.edit(CODE, "\n", "\r\n")
    tiny(**OWN)  # with no restart
    site.restart()
    site.edit(CODE, "@dataclass", "def unused(): return 1\n@dataclass")
    site.write("guest_own/other_head.py", "A = 1")
    site.write("guest_own/NOTES.md", "Notes")
    tiny(**OWN)
    assert guests.fitted_seeds() == []


def test_a_data_file_in_the_plugins_package(site):
    guests.fitted_head(site, "float(next(pathlib.Path(__file__).parent.glob('c*n')).read_text())")
    site.write("guest_own/config.json", "0.0")
    before = first_prediction(**OWN)
    site.write("guest_own/config.json", "1.0")
    assert first_prediction(**OWN) == pytest.approx(before + 1)


def test_a_new_version_of_an_installed_library_or_of_one_that_it_requires(site):
    def install(name, version, code, requires=""):
        for old in site.folder.glob(f"{name}-*.dist-info"):
            shutil.rmtree(old)
        info = f"{name}-{version}.dist-info"
        site.write(f"{name}.py", code)
        site.write(f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n{requires}")
        site.write(f"{info}/RECORD", f"{name}.py,,\n")

    guests.fitted_head(site, "guest_outer.shift()", "import guest_outer")
    outer = "import guest_inner\ndef shift(): return guest_inner.SHIFT"
    install("guest_outer", 1, outer, "Requires-Dist: guest-inner>=1")
    install("guest_inner", 1, "SHIFT = 0")
    before = first_prediction(**OWN)
    install("guest_outer", 2, f"{outer} + 0.5", "Requires-Dist: guest-inner>=1")
    with pytest.raises(UserError, match=r"guest_outer has changed.*Restart Python"):
        tiny(**OWN)
    site.restart()
    assert first_prediction(**OWN) == pytest.approx(before + 0.5)
    install("guest_inner", 2, "SHIFT = 0.5")
    site.restart()
    assert first_prediction(**OWN) == pytest.approx(before + 1)


def test_a_plugins_own_cache_does_not_outdate_its_runs(site):
    imports = "TABLE = {}\ndef table():\n    return TABLE.setdefault('shift', 0.0)"
    guests.fitted_head(site, "table()", imports)
    assert tiny(**OWN).record == tiny(**OWN).record


@pytest.fixture
def copy_of_the_project(tmp_path):
    """A function that edits a copy of the source, and says whether a run is then reused."""
    shutil.copytree(ROOT / "fbpbench", tmp_path / "source/fbpbench")
    shutil.copytree(ROOT / "plugins", tmp_path / "source", dirs_exist_ok=True)

    def reused_after(edits):
        for name, (old, new) in edits.items():
            path = tmp_path / "source" / name
            assert old in path.read_text("utf-8")
            path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
        flags = "--backbone=pixels", "--head=linear", "--protocol=8:2", "--seeds=1"
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "source")}
        process = launch("run", *flags, "--set=train.epochs=2", env=environment)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return "Nothing has changed" in output

    return reused_after


def test_only_the_code_that_a_run_uses_outdates_it(copy_of_the_project):
    assert not copy_of_the_project({})
    assert copy_of_the_project(
        {
            "fbpbench/leaderboard/latex.py": ("booktabs and", "booktabs, and"),
            "fbpbench/training/crops.py": ("size / 7", "size / 6"),
            "fbpbench/training/learner.py": ("# forgets the", "# It forgets the"),
            "fbpbench_heads/ridge.py": ("logspace(-2", "logspace(-3"),
            "fbpbench_heads/neural.py": ("nn.ReLU()", "nn.GELU()"),  # mlp, which shares the file
        }
    )
    assert not copy_of_the_project({"fbpbench/training/learner.py": ("min(0.99", "min(0.9")})


@pytest.fixture
def trainings(monkeypatch):
    """The name of each job that is trained."""
    names, carry_out = [], Jobs.carry_out

    def counting(self, job, *arguments):
        names.append(job.name)
        return carry_out(self, job, *arguments)

    monkeypatch.setattr(Jobs, "carry_out", counting)
    return names


def install_a_copy(site, package, kind, name, target):
    """A first-party plugin as `guest_copy`, which a test may edit."""
    for file in Path(package.__file__).parent.glob("*.py"):
        text = file.read_text("utf-8").replace(package.__name__, "guest_copy")
        site.write(f"guest_copy/{file.name}", text)
    site.plugin(kind, name, f"from guest_copy.{target} as Plugin")


def assert_each_edit_changes_the_predictions(site, trainings, method, edits):
    """Each edit ends with the number of trainings that there must have been by then."""
    seen = [predictions(tiny(**method))]
    for file, old, new, count in edits:
        site.edit(f"guest_copy/{file}", old, new)
        site.restart()
        seen.append(predictions(tiny(**method)))
        assert seen[-1] not in seen[:-1]
        assert len(trainings) == count


def test_a_dit_is_trained_again_for_its_training_code_and_not_for_its_read_out(
    site, trainings, cold
):
    cold()
    install_a_copy(site, fbpbench_dit, "backbone", "copy2", "backbone import Dit")
    method = {"backbone": "copy2", "protocol": "8:2", "set": TINY_DIT}
    edits = (
        ("features.py", "values.float().mT", "values.float().square().mT", 1),
        ("backbone.py", "(self.depth + 1) // 2", "self.depth", 1),
        ("pretraining.py", "(), noise)", "(), images)", 2),
        ("model.py", "nn.GELU()", "nn.Tanh()", 3),
    )
    assert_each_edit_changes_the_predictions(site, trainings, method, edits)


def test_a_gan_is_trained_again_for_its_training_code_and_drawn_again_for_its_drawing(
    site, trainings, cold
):
    cold()
    install_a_copy(site, fbpbench_gan, "augmenter", "copy2", "augmenters import Gan")
    method = {"augmenter": "copy2", "protocol": "8:2", "set": TINY_GAN}
    edits = (
        ("sources.py", ".sample(label, random)", ".sample(label, random, 0.5)", 1),
        ("training.py", "_MIXING = 0.9", "_MIXING = 0.0", 2),
    )
    assert_each_edit_changes_the_predictions(site, trainings, method, edits)


def test_a_trainer_that_holds_its_plugin_depends_only_on_the_methods_that_it_calls(site, trainings):
    source = """
        class Count(api.Trainer):
            def __init__(self, plugin):
                self.plugin, self.parts, self.product = plugin, {}, nn.Flatten()
            def step(self, index):
                return {"loss": self.plugin.penalty()}

        @dataclass(frozen=True)
        class Plugin(api.Backbone):
            def penalty(self):
                return 0.5
            def build(self):
                return api.Encoder(nn.Flatten(), api.Preprocess(4), "nothing")
            def pretraining(self, images, context):
                return api.Job("model", 1, {}, images, 1, 0, lambda context: Count(self))
    """
    site.plugin("backbone", "own", source)
    for old, new, count in (("0.5", "0.5", 1), ("(4)", "(5)", 1), ("0.5", "0.7", 2)):
        site.edit(CODE, old, new)
        site.restart()
        tiny(backbone="own", protocol="8:2")
        assert len(trainings) == count


def test_another_precision_makes_another_result_and_never_mixes_splits(site, monkeypatch):
    guests.fitted_head(site)

    def run(bf16):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16, raising=False)
        return {split["hardware"]["precision"] for split in tiny(head="own").splits}

    Path("stop").write_text("3")
    with pytest.raises(KeyboardInterrupt):
        run(bf16=True)
    Path("stop").unlink()
    assert [run(bf16=False), run(bf16=True), run(bf16=False)] == [{"fp32"}, {"bf16"}, {"fp32"}]


def test_edited_forward_code(site, cold):
    guests.backbone(site)
    before = predictions(tiny(backbone="net"))
    guests.backbone(site, forward="x.flatten(1).relu() @ self.weight")
    site.restart()
    assert_made_again(before, cold, backbone="net")


def test_forward_code_that_no_hash_sees(site, cold, monkeypatch):
    guests.backbone(site, forward="x.flatten(1).clamp(min=float(os.environ['FLOOR']))")
    monkeypatch.setenv("FLOOR", "-1")
    before = predictions(tiny(backbone="net"))
    monkeypatch.setenv("FLOOR", "0.1")
    assert_made_again(before, cold, backbone="net")


def test_edited_weights(site, cold):
    imports = "from safetensors.torch import load_file"
    guests.backbone(site, imports=imports, weight="load_file('w')['w']")
    save_file({"w": torch.eye(48)}, "w")
    before = predictions(tiny(backbone="net"))
    save_file({"w": torch.ones(48, 48).triu()}, "w")
    assert_made_again(before, cold, backbone="net")


@pytest.mark.parametrize("tune", ["frozen", "full"])
@pytest.mark.parametrize(
    ("file", "old", "new", "who"),
    [
        ("guest_net/code.py", "x.flatten(1)", "x.flatten(1).relu()", "The backbone 'net'"),
        (CODE, "nn.Tanh()", "nn.ReLU()", "The head 'own'"),
    ],
)
def test_predict_refuses_a_changed_backbone_or_head(tune, file, old, new, who, site):
    guests.backbone(site), guests.trainable_head(site)
    run = tiny(backbone="net", tune=tune, set={"train.epochs": 2}, **OWN).folder
    picture(0).save("face.png")
    cli("predict", run, "face.png")
    site.edit(file, old, new)
    site.restart()
    assert f"{who} no longer computes" in cli("predict", run, "face.png", fails=True).stderr


def test_replaced_image(tmp_path, cold):
    data = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces")}
    before = predictions(tiny(**data))
    picture(999).save(tmp_path / "faces" / "003.png")
    assert_made_again(before, cold, **data)


@pytest.mark.parametrize("method", [{}, {"head": "linear", "tune": "full"}], ids=["frozen", "full"])
def test_an_image_replaced_in_mid_run_stops_it_and_poisons_nothing(method, site, tmp_path, cold):
    swap = "if os.path.exists('other.png'): os.replace('other.png', 'faces/003.png')"
    guests.backbone(site, weight="swap() or torch.eye(48)", imports=f"def swap():\n    {swap}")
    method = method | {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces")}
    cold()
    expected = predictions(tiny(backbone="net", out="clean", **method))
    cold()
    picture(999).save("other.png")
    with pytest.raises(UserError, match=r"003\.png changed while it was in use"):
        tiny(backbone="net", **method)
    picture(3).save(tmp_path / "faces" / "003.png")
    assert predictions(tiny(backbone="net", **method)) == expected
