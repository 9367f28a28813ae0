"""`fbpbench.run` with Python objects, and the functions for finished runs."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from torch import nn

import fbpbench
from fbpbench import api
from fbpbench.api import UserError
from fbpbench.testing import check_plugin
from fbpbench_heads.ridge import Ridge
from support import cli, cli_json, own_dataset, predictions, tiny


@dataclass(frozen=True)
class Shifted(Ridge):
    shift: float = api.option(0.0, "Added to each prediction.", most=2)
    squash: object = None

    def predict(self, fit, features):
        predicted = super().predict(fit, features) + self.shift
        return self.squash(predicted) if self.squash else predicted


def first(result):
    return result.predictions["prediction"][0]


def test_an_installed_plugins_object_is_the_same_run_as_its_name():
    named = tiny(set={"head.penalty": 3})
    assert tiny(head=Ridge(penalty=3)).record == named.record
    assert tiny(head=Ridge, set={"head.penalty": 3}).record == named.record


def test_an_object_of_ones_own_is_recorded_checked_and_can_be_set():
    plain, shifted = tiny(head=Shifted()), tiny(head=Shifted(shift=1))
    assert shifted.config["head"] == {
        "name": "Shifted",
        "penalty": None,
        "shift": 1,
        "squash": None,
    }
    assert first(shifted) == pytest.approx(first(plain) + 1)
    assert tiny(head=Shifted(), set={"head.shift": 1}).id == shifted.id != plain.id
    with pytest.raises(UserError, match=r"head\.shift must be at most 2"):
        tiny(head=Shifted(shift=3))
    with pytest.raises(UserError, match=r"must subclass api\.Backbone"):
        tiny(backbone=Shifted())
    with pytest.raises(UserError, match=r"names a plugin, or a plugin object.*type Linear"):
        tiny(head=nn.Linear(1, 1))
    check_plugin("head", Shifted())


def test_functions_and_attributes_in_an_object_tell_runs_apart():
    class Plain(Ridge):
        def __init__(self, shift):
            self.shift = shift

        def predict(self, fit, features):
            return super().predict(fit, features) + self.shift

    heads = [Shifted(squash=lambda x: x + 1), Shifted(squash=lambda x: x + 2), Plain(1), Plain(2)]
    results = [tiny(head=head) for head in heads]
    assert len({result.id for result in results}) == 4
    assert [first(r) - first(tiny()) for r in results] == pytest.approx([1, 2, 1, 2], abs=1e-5)
    assert "head.shift=2" in str(results[3])


def test_a_class_with_no_file_follows_its_code_and_its_variables():
    notebook = {"Ridge": Ridge, "torch": torch, "history": []}
    cell = """
class Own(Ridge):
    def predict(self, fit, features):
        history.append(len(features))
        return super().predict(fit, features) + offsets["all"] + table.sum() + {}
"""
    found = []
    for code in (
        "offsets, table = {'all': 0}, torch.zeros(2)" + cell.format(0),
        cell.format(0.25),
        "offsets['all'] = 0.25",
        "table[1] = 0.25",
    ):
        exec(code, notebook)
        found.append(first(tiny(head=notebook["Own"]())))
    assert [value - found[0] for value in found] == pytest.approx([0, 0.25, 0.5, 0.75], abs=1e-5)
    assert tiny(head=notebook["Own"]()).record == tiny(head=notebook["Own"]()).record


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_torch_module_is_a_backbone(tune, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten())
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    faces = own_dataset(tmp_path / "faces", count=60)
    options = {"dataset": "folder", "data_dir": faces, "head": "linear", "tune": tune}
    options |= {"backbone": module, "protocol": "8:2", "set": {"backbone.size": 8}}
    result = tiny(**options)
    assert all(tensor.equal(before[name]) for name, tensor in module.state_dict().items())
    assert tiny(**options).record == result.record
    assert fbpbench.verify(result, faces).n_predictions == 12

    image = faces / result.predictions["image"][0]
    with torch.no_grad():
        module[0].weight.neg_()  # the run has kept the weights that it used
    for opened in (result, fbpbench.load(result.folder, backbone=module)):
        assert fbpbench.predict(opened, image)["prediction"][0] == pytest.approx(
            first(result), abs=1e-5
        )
    assert (
        "fbpbench.load(RUN, backbone=...)"
        in cli("predict", result.folder, image, fails=True).stderr
    )
    assert "a plugin is not installed" in cli("verify", result.folder, "--data-dir", faces).stdout
    assert tiny(**options).id != result.id


def test_an_earlier_result_keeps_its_own_predictions_models_and_row(faces):
    notebook, results = {"Ridge": Ridge}, []
    fit = "def fit(self, x, labels, *rest): return super().fit(x, shifted(labels, P), *rest)"
    notebook["shifted"] = lambda labels, by: replace(labels, scores=labels.scores + by)
    exec(f"class Own(Ridge):\n {fit}", notebook)
    for notebook["P"] in (0, 1):
        results.append(tiny(head=notebook["Own"](), dataset="folder", data_dir=faces))
    old, new = results
    assert (old.id, first(new)) == (new.id, pytest.approx(first(old) + 1))
    scores = [fbpbench.predict(result, faces / "000.png")["prediction"][0] for result in results]
    assert scores[1] == pytest.approx(scores[0] + 1)
    assert fbpbench.verify(old, faces).n_predictions == 50
    (moved,) = new.folder.glob("superseded/*")
    for given in (old, moved):
        table = fbpbench.table([given, new], baseline=given).set_index("run")
        errors = sorted(result.metrics["mae"]["mean"] for result in results)
        assert sorted(table["mae_mean"]) == pytest.approx(errors)
        assert table["baseline"].dropna().index.tolist() == [new.id]
    shutil.rmtree(moved)
    with pytest.raises(UserError, match="this one's files are gone"):
        first(old)


@pytest.mark.parametrize(
    ("file", "expression"),
    [
        ("p.txt", "open('p.txt').read()"),
        ("conf/p.txt", "FILE.read_text()"),
        ("conf/q.json", "(Path.cwd() / 'conf' / 'q.json').read_text()"),
        ("conf/a.yaml", "(FOLDER / 'a.yaml').read_text()"),
        ("p.json", "Path(self.path).read_text()"),
        ("d.toml", "Path(SETTINGS['file']).read_text()"),
    ],
)
def test_a_file_that_a_class_names_is_followed(file, expression):
    notebook = {"Ridge": Ridge, "Path": Path, "FILE": Path("conf/p.txt"), "FOLDER": Path("conf")}
    notebook["SETTINGS"] = {"file": "d.toml"}
    method = f"def predict(self, *given): return super().predict(*given) + float({expression})"
    exec(f"class Own(Ridge):\n def __init__(self, path): self.path = path\n {method}", notebook)
    Path("conf").mkdir()
    found = []
    for text in "01":
        Path(file).write_text(text)
        found.append(first(tiny(head=notebook["Own"]("p.json"), protocol="8:2")))
    assert found[1] == pytest.approx(found[0] + 1)


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_a_module_may_call_view_and_be_in_either_mode(tune):
    class Viewing(nn.Conv2d):
        def forward(self, images):
            return super().forward(images).view(len(images), -1)

    module, options = Viewing(3, 2, 3), {"head": "linear", "protocol": "8:2", "tune": tune}
    first_id = tiny(backbone=module, set={"backbone.size": 8}, **options).id
    assert tiny(backbone=module.eval(), set={"backbone.size": 8}, **options).id == first_id


def test_a_label_table_in_the_current_folder_may_be_edited_between_runs(faces, monkeypatch):
    monkeypatch.chdir(faces)
    before = tiny(dataset="folder", data_dir=".")
    pd.read_csv("labels.csv").iloc[1:].to_csv("labels.csv", index=False)
    assert tiny(dataset="folder", data_dir=".").n_images == before.n_images - 1


def test_an_ordered_categorical_keeps_its_order(faces):
    frame = pd.read_csv(faces / "labels.csv")
    frame["label"] = pd.cut(frame["score"], 3, labels=["low", "mid", "high"])
    result = tiny(dataset=frame, data_dir=faces, task="classification")
    assert result.record["data"]["class_names"] == ["low", "mid", "high"]


def test_a_lazy_module_gets_the_same_weights_every_time():
    options = {"backbone": nn.Sequential(nn.Flatten(), nn.LazyLinear(4)), "protocol": "8:2"}
    results = [tiny(out=out, set={"backbone.size": 4}, **options) for out in "ab"]
    assert predictions(results[0]) == predictions(results[1])


def test_a_timm_model_brings_its_preprocessing_and_joins_a_named_backbone():
    model = timm.create_model("test_resnet", num_classes=0)
    result = tiny(backbone=[model, "pixels"], protocol="8:2", set={"pixels.size": 2})
    own, thumbnail = result.record["backbone"]["preprocess"]
    assert (own["size"], own["mean"]) == (160, list(model.pretrained_cfg["mean"]))
    assert (result.config["backbone"]["name"], thumbnail["size"]) == ("ResNet+pixels", 2)


def test_a_dataframe_is_a_dataset(tmp_path):
    faces = own_dataset(tmp_path / "faces", count=60, person=lambda n: f"p{n // 2}")
    from_file = tiny(dataset="folder", data_dir=faces)
    frame = pd.read_csv(faces / "labels.csv")
    with_paths = frame.assign(image=[Path("faces", name) for name in frame["image"]])
    for options in (
        {"dataset": frame, "data_dir": "faces"},
        {"dataset": with_paths},
        {"dataset": with_paths.set_index("image")},
    ):
        result = tiny(preset="demo", out="frames", **options)
        assert (result.id, predictions(result)) == (from_file.id, predictions(from_file))
    assert fbpbench.verify(result, with_paths).n_predictions == 60
    assert fbpbench.evaluate(tiny(), with_paths).n_test == 60
    with_paths.loc[3, "score"] = None
    with pytest.raises(UserError, match=r"003\.png: no score"):
        tiny(dataset=with_paths)


def test_the_functions_give_what_the_commands_print():
    ridge, constant = tiny(name="<b>mine"), tiny(head="constant")
    assert fbpbench.load(ridge.folder) == ridge
    assert list(ridge.predictions.astype(str).to_dict("records")) == predictions(ridge)
    comparison = fbpbench.compare(ridge, constant.folder, "mae")
    assert comparison.winner == "A"
    assert cli("compare", ridge.folder, constant.folder, "--metric=mae").stdout == f"{comparison}\n"
    assert cli("verify", ridge.folder).stdout == f"{fbpbench.verify(ridge)}\n"
    evaluation = fbpbench.evaluate(ridge, "demo", set={"dataset.seed": 1}, out="across")
    assert evaluation.record() == cli_json(
        "evaluate", ridge.folder, "--dataset=demo", "--set=dataset.seed=1", "--out=across"
    )
    assert evaluation.frame()["pcc"].mean() == pytest.approx(evaluation.metrics["pcc"]["mean"])

    table = fbpbench.table([ridge, constant], baseline=constant)
    assert table.equals(fbpbench.table(baseline=constant.id))
    written = pd.read_csv(cli("leaderboard", "--format=csv").stdout.strip())
    assert table["mae_mean"].equals(written["mae_mean"])

    assert "&lt;b&gt;mine" in ridge._repr_html_()
    assert f"{ridge.metrics['pcc']['mean']:.4f}" in ridge._repr_html_()
    assert repr(ridge).startswith("<Result <b>mine: pixels + ridge on demo: PCC 0.")
