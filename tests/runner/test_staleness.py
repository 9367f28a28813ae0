"""An edit never meets old features or an old result."""

import importlib
import sys

import pytest
import torch
from safetensors.torch import save_file

from fbpbench.api import UserError
from fbpbench.storage.provenance import class_digest
from support import cli, own_dataset, picture, predictions, tiny

BACKBONE = """
{imports}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter({weight})

    def forward(self, x):
        return {forward}

@dataclass(frozen=True)
class Plugin(api.Backbone):
    def build(self):
        return api.Encoder(Net(), api.Preprocess(4), "nothing", downloaded=True)
"""
HEAD = """
{imports}

@dataclass(frozen=True)
class Plugin(api.TrainableHead):
    def module(self, n_features, task, scale):
        return nn.Sequential(nn.Linear(n_features, 1), nn.Flatten(0))

    def loss(self, outputs, labels):
        return {loss}
"""


def backbone(site, forward="x.flatten(1) @ self.weight", weight="torch.eye(48)", imports=""):
    site.plugin("backbone", "net", BACKBONE.format(forward=forward, weight=weight, imports=imports))


def assert_made_again(before, cold, **method):
    after = predictions(tiny(**method))
    assert after != before
    cold()
    assert after == predictions(tiny(out="fresh", **method))


def test_an_unchanged_run_is_not_repeated():
    first = tiny()
    written = (first.folder / "predictions.csv").stat().st_mtime_ns
    assert tiny(name="renamed").record == {**first.record, "name": "renamed"}
    assert (first.folder / "predictions.csv").stat().st_mtime_ns == written


def test_edited_forward_code(site, cold):
    backbone(site)
    result = tiny(backbone="net")
    before = predictions(result)
    backbone(site, forward="x.flatten(1).relu() @ self.weight")
    assert_made_again(before, cold, backbone="net")
    assert len(list(result.folder.glob("superseded/*/result.json"))) == 1


def test_forward_code_that_no_source_hash_sees(site, cold, monkeypatch):
    backbone(site, forward="x.flatten(1).clamp(min=float(os.environ['FLOOR']))")
    monkeypatch.setenv("FLOOR", "-1")
    result = tiny(backbone="net")
    before = predictions(result)
    monkeypatch.setenv("FLOOR", "0.1")
    picture(0).save("face.png")
    assert "have changed" in cli("predict", result.folder, "face.png", fails=True).stderr
    assert_made_again(before, cold, backbone="net")


def test_edited_weights(site, cold, tmp_path):
    backbone(site, imports="from safetensors.torch import load_file", weight="load_file('w')['w']")
    save_file({"w": torch.eye(48)}, "w")
    before = predictions(tiny(backbone="net"))
    save_file({"w": torch.ones(48, 48).triu()}, "w")
    assert_made_again(before, cold, backbone="net")


def test_edited_loss(site, cold):
    method = {"head": "own", "protocol": "8:2", "set": {"train.epochs": 2}}
    site.plugin(
        "head", "own", HEAD.format(imports="", loss="(outputs - labels.target).abs().mean()")
    )
    before = predictions(tiny(**method))
    site.plugin(
        "head", "own", HEAD.format(imports="", loss="(outputs - labels.target).pow(2).mean()")
    )
    assert_made_again(before, cold, **method)


def test_edited_loss_in_another_module(site, cold):
    method = {"head": "own", "protocol": "8:2", "set": {"train.epochs": 2}}
    loss = "guest_losses.loss(outputs - labels.target)"
    site.plugin("head", "own", HEAD.format(imports="import guest_losses", loss=loss))
    site.write("guest_losses.py", "def loss(error): return error.abs().mean()")
    before = predictions(tiny(**method))
    site.write("guest_losses.py", "def loss(error): return error.pow(2).mean()")
    assert_made_again(before, cold, **method)


def test_replaced_image(tmp_path, cold):
    data = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces")}
    before = predictions(tiny(**data))
    picture(999).save(tmp_path / "faces" / "003.png")
    assert_made_again(before, cold, **data)


@pytest.mark.parametrize("tune", ["frozen", "full"])
@pytest.mark.parametrize(
    ("forward", "fault"),
    [
        ("x.flatten(1) * float('nan')", "returned NaN"),
        ("x", "returned the shape"),
        ("x.flatten(1) @ torch.ones(5, 5)", "failed: RuntimeError"),
    ],
)
def test_a_faulty_backbone_is_named(forward, fault, tune, site):
    backbone(site, forward)
    with pytest.raises(UserError, match=f"The backbone 'net' {fault}"):
        tiny(backbone="net", head="linear", tune=tune)


@pytest.mark.parametrize(
    ("output", "fault"),
    [("features[:, 0] / 0 * 0", "NaN"), ("features[:, :1]", "the shape"), ("[1.0]", "a list")],
)
def test_a_faulty_head_is_named(output, fault, site):
    source = f"""
        @dataclass(frozen=True)
        class Plugin(api.FittedHead):
            def fit(self, features, labels, inner, seed): return api.Fit({{}})
            def predict(self, fit, features): return {output}
    """
    site.plugin("head", "own", source)
    with pytest.raises(UserError, match=f"The head 'own' returned {fault}"):
        tiny(head="own")


def test_a_loss_of_nan_names_the_head(site):
    site.plugin("head", "own", HEAD.format(imports="", loss="outputs.mean() * float('nan')"))
    for tune in ("frozen", "full"):
        with pytest.raises(UserError, match=r"head 'own'.* is nan"):
            tiny(head="own", tune=tune)


def test_an_augmenter_with_a_wrong_label_is_named(site):
    source = """
        @dataclass(frozen=True)
        class Plugin(api.Augmenter):
            def plan(self, part, context): return api.Plan(1)
            def augment(self, part, seed, context):
                return [replace(part.samples[0], score=float("nan"))]
    """
    site.plugin("augmenter", "own", source)
    with pytest.raises(UserError, match=r"The augmenter 'own' returned .* nan"):
        tiny(augmenter="own")


def test_libraries_on_the_path_and_modules_without_files_are_not_hashed(site, monkeypatch):
    library = site.folder / "site-packages"
    site.write("site-packages/guest_library.py", "A = 1")
    monkeypatch.syspath_prepend(library)
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    site.plugin("head", "odd", "import __main__, guest_library\nclass Plugin: ...")
    cls = importlib.import_module("guest_odd.code").Plugin
    before = class_digest(cls)
    site.write("site-packages/guest_library.py", "A = 2")
    assert class_digest(cls) == before
    site.write("guest_odd/more.py", "")
    assert class_digest(cls) != before
