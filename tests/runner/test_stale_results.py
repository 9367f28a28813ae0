"""A stored feature, model or result is used again exactly when nothing that made it has changed."""

import importlib
import inspect
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import guests
from fbpbench.api import UserError
from fbpbench.config.registry import PLUGIN_KINDS, discover
from fbpbench.hardware import Hardware
from fbpbench.runner.stamp import _harness
from fbpbench.storage.provenance.code import Code
from fbpbench.training.services.jobs import Jobs
from fbpbench_gan.groups import Group
from fbpbench_heads.ridge import Ridge
from support import cli, own_dataset, picture, predictions, tiny

OWN = {"head": "own", "protocol": "8:2"}
CODE = "guest_own/code.py"
SAMPLE = Group.sample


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


@pytest.mark.parametrize("part", [Hardware, Jobs])
def test_the_stamp_covers_the_code_that_seeds_and_trains(part, monkeypatch):
    before, read, file = _harness(), Path.read_text, Path(inspect.getfile(part))
    monkeypatch.setattr(Path, "read_text", lambda p, *a: "" if p == file else read(p, *a))
    assert _harness.__wrapped__() != before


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
    ],
    ids=["method", "constant", "module", "function", "getattr", "late import"],
)
def test_an_edit_while_python_runs_is_refused_until_a_restart(shift, imports, file, old, new, site):
    guests.fitted_head(site, shift, imports)
    site.write("guest_tools.py", "def shift(): return 0.0")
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


def test_comments_docstrings_line_ends_and_other_files_change_nothing(site):
    guests.fitted_head(site)
    tiny(**OWN)
    guests.fitted_seeds()
    site.edit(CODE, ", seed):\n", ', seed):\n        """Fits."""\n\n        # A comment\n')
    site.edit(CODE, "FittedHead):\n", 'FittedHead):\n    """A head."""\n')
    site.edit(CODE, "\n", "\r\n")
    tiny(**OWN)  # with no restart
    site.restart()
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


def test_a_value_that_a_setter_changes_gives_a_new_result_each_time(site):
    guests.fitted_head(site, "WEIGHT", "WEIGHT = 0")
    module, found = importlib.import_module("guest_own.code"), []
    for module.WEIGHT in (0, 1, 0.5):
        found.append(first_prediction(**OWN))
    assert [value - found[0] for value in found] == pytest.approx([0, 1, 0.5], abs=1e-5)


@pytest.mark.parametrize(
    ("limit", "change"),
    [
        ("SETTINGS.sizes['batch']", lambda module: module.SETTINGS.sizes.update(batch=70)),
        ("int(open(f'{NAME}.yaml').read())", lambda module: Path("c.yaml").write_text("70")),
    ],
    ids=["variable", "file"],
)
def test_a_setting_that_only_matters_on_more_rows_than_the_replay_has(limit, change, site):
    imports = "import types\nNAME, SETTINGS = 'c', types.SimpleNamespace(sizes={'batch': 1000})"
    guests.fitted_head(site, f"(len(features) > {limit})", imports)
    Path("c.yaml").write_text("1000")
    method = OWN | {"set": {"dataset.n_samples": 100}}
    before = first_prediction(**method)
    change(importlib.import_module("guest_own.code"))
    assert first_prediction(**method) == pytest.approx(before + 1)


def test_logs_counters_and_saved_weights_lose_no_work(site):
    imports = """
LOG, CALLS = f"train-{time.time()}.log", 0
def noted():
    global CALLS
    CALLS += 1
    print(time.time(), file=open(LOG, "a"))
    print(CALLS, file=open("losses.csv", "a"))
    torch.save(torch.rand(1) + time.time(), "last.pt")
    return 0
"""
    guests.fitted_head(site, "noted()", imports)
    Path("stop").write_text("4")
    with pytest.raises(KeyboardInterrupt):
        tiny(head="own")
    Path("stop").unlink()
    guests.fitted_seeds(), site.restart()
    assert tiny(head="own").record == tiny(head="own").record
    assert guests.fitted_seeds() == [4, 5]


def test_a_head_that_needs_more_rows_is_replayed_on_the_whole_part(site, monkeypatch):
    guests.fitted_head(site, "float(os.environ['SHIFT']) + 0 * features[70, 0]")
    method = OWN | {"set": {"dataset.n_samples": 120}}
    monkeypatch.setenv("SHIFT", "0")
    before = tiny(**method)
    assert tiny(**method).record == before.record
    first = float(predictions(before)[0]["prediction"])
    monkeypatch.setenv("SHIFT", "1")
    assert first_prediction(**method) == pytest.approx(first + 1)


SETTING = "float(os.environ['SETTING'])"
REPLAYED = {
    "a loss in its last epoch": f"""
class Plugin(api.TrainableHead):
    def module(self, n_features, task, scale):
        return nn.Sequential(nn.Linear(n_features, 1), nn.Flatten(0))
    def terms(self, batch):
        target = batch.labels.target + {SETTING} * (batch.epoch.number == batch.epoch.total)
        return {{"error": (batch.outputs - target).square().mean()}}
""",
    "added samples": f"""
class Plugin(api.Augmenter):
    def plan(self, part, context):
        return api.Plan(9)
    def augment(self, part, seed, context):
        return [replace(sample, score=2 + {SETTING}) for sample in part.samples[:9]]
""",
    "changed batches": f"""
class Plugin(api.BatchAugmenter):
    def transform(self, images, labels):
        return images * (1 - {SETTING}), labels
""",
    "a backbone as it trains": f"""
class Net(nn.Linear):
    def forward(self, images):
        return nn.functional.dropout(super().forward(images.flatten(1)), {SETTING}, self.training)
class Plugin(api.Backbone):
    def build(self):
        return api.Encoder(Net(48, 8), api.Preprocess(4), "nothing")
""",
    "a pre-training": f"""
class Grow(api.Trainer):
    def __init__(self, context):
        self.parts, self.product = {{}}, nn.Conv2d(3, 2, 4)
    def step(self, index):
        self.product.weight.data[0, 0] += {SETTING}
        return {{"loss": 1}}
class Net(nn.Conv2d):
    def forward(self, images):
        return super().forward(images).flatten(1)
class Plugin(api.Backbone):
    def build(self):
        return api.Encoder(Net(3, 2, 4), api.Preprocess(4), "nothing")
    def pretraining(self, images, context):
        return api.Job("model", 1, {{}}, images, 2, 0, Grow)
""",
}


@pytest.mark.parametrize("what", REPLAYED)
def test_the_replay_sees_a_change_that_no_source_shows(what, site, cold, monkeypatch):
    kind = next(kind for kind in ("Head", "Augmenter", "Backbone") if kind in REPLAYED[what])
    site.plugin(kind.lower(), "own", REPLAYED[what])
    method = {"head": "linear", "tune": "full", "protocol": "8:2", kind.lower(): "own"}
    method["set"] = {"train.epochs": 3, "train.patience": None}
    monkeypatch.setenv("SETTING", "0")
    first = tiny(**method)
    assert tiny(**method).record == first.record
    before = predictions(first)
    monkeypatch.setenv("SETTING", "0.5")
    assert_made_again(before, cold, **method)


def test_built_in_plugins_need_no_replay_until_something_in_them_is_replaced(monkeypatch):
    offers = (offer for offer in discover().offers if offer.kind in PLUGIN_KINDS)
    assert all(Code([offer.load()]).is_built_in for offer in offers)
    before, predict = first_prediction(), Ridge.predict
    monkeypatch.setattr(Ridge, "predict", lambda *given: predict(*given) + 1)
    assert first_prediction() == pytest.approx(before + 1)


@pytest.fixture
def trainings(monkeypatch):
    """The name of each job that is trained."""
    names, carry_out = [], Jobs.carry_out

    def counting(self, job, *arguments):
        names.append(job.name)
        return carry_out(self, job, *arguments)

    monkeypatch.setattr(Jobs, "carry_out", counting)
    return names


@pytest.mark.parametrize(
    ("method", "using", "training"),
    [
        (
            {"backbone": "dit"},
            ("fbpbench_dit.features.grid_means", lambda maps, cells: maps[..., :cells, :cells]),
            ("fbpbench_dit.pretraining.average_decay", lambda step: 0.9),
        ),
        (
            {"augmenter": "gan"},
            ("fbpbench_gan.groups.Group.sample", lambda *given: replace(SAMPLE(*given), score=3)),
            ("fbpbench_gan.training._MIXING", 0.0),
        ),
    ],
    ids=["dit", "gan"],
)
def test_a_model_is_trained_again_for_its_training_code_alone(
    method, using, training, trainings, cold, monkeypatch
):
    cold()
    seen = [predictions(tiny(protocol="8:2", **method))]
    for change, count in ((using, 1), (training, 2)):
        monkeypatch.setattr(*change)
        seen.append(predictions(tiny(protocol="8:2", **method)))
        assert seen[-1] not in seen[:-1]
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
