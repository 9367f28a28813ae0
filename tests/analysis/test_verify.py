"""`verify`."""

import json
import shutil

import pytest

import fbpbench
from fbpbench.api import Method, Recipe
from fbpbench.results.statistics.means import summarise, summarise_validation
from fbpbench_methods.generative import DIFF_FBP
from records import edited
from runs import EDGES, on
from support import cli, picture, predictions, tiny


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_verify_accepts_an_honest_run_without_its_models(task, faces):
    (faces / "000.png").rename(faces / "=1+1.png")
    (faces / "labels.csv").write_text((faces / "labels.csv").read_text().replace("000", "=1+1"))
    result = on(faces, task=task, set=EDGES)
    assert "'=1+1.png" in {row["image"] for row in predictions(result)}
    shutil.rmtree(result.folder / "models")
    assert "50 predictions" in cli("verify", result.folder, "--data-dir", faces).stdout


def test_verify_rejects_an_edited_pcc(faces):
    result = on(faces)
    record, arguments = dict(result.record), ("verify", result.folder, "--data-dir", faces)
    record["splits"][1]["metrics"]["pcc"] = 0.99
    (result.folder / "result.json").write_text(json.dumps(record))
    assert "not the mean" in cli(*arguments, fails=True).stderr
    record["metrics"] = summarise(record["splits"])
    (result.folder / "result.json").write_text(json.dumps(record))
    assert "fold 2: metrics pcc is given as 0.99" in cli(*arguments, fails=True).stderr


@pytest.mark.parametrize(
    ("file", "edit", "message"),
    [
        ("predictions", lambda lines: lines[:-1], "is missing"),
        ("predictions", lambda lines: [*lines, lines[-1]], "is repeated"),
        (
            "predictions",
            lambda lines: [lines[0], lines[1].replace("0,1,", "0,2,"), *lines[2:]],
            "is missing",
        ),
        (
            "predictions",
            lambda lines: [*lines[:-1], lines[-1].rpartition(",")[0] + ",9"],
            "is given as",
        ),
        ("labels", lambda lines: lines[:-1], "fingerprint"),
    ],
)
def test_verify_rejects_other_predictions_and_other_data(file, edit, message, faces):
    run = on(faces).folder
    path = (faces if file == "labels" else run) / f"{file}.csv"
    path.write_text("\n".join(edit(path.read_text().splitlines())))
    assert message in cli("verify", run, "--data-dir", faces, fails=True).stderr


def keep_only_the_second_seed(record, run):
    record["splits"], record["config"]["seeds"] = [record["splits"][1] | {"seed": 0}], 1
    record["metrics"] = summarise(record["splits"])
    record["validation"] = summarise_validation(record["splits"])
    header, *rows = (run / "predictions.csv").read_text().splitlines()
    (run / "predictions.csv").write_text(
        "\n".join([header, *("0" + r[1:] for r in rows if r[0] == "1")])
    )


def hair(record):
    return record["splits"][0]["subgroups"]["hair"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda record, run: record.update(id=record["id"][:-8] + "00000000"), "id is given as"),
        (lambda record, run: record["config"]["backbone"].update(name="clip"), "id is given as"),
        (lambda record, run: record["config"].update(preset="paper"), "id is given as"),
        (keep_only_the_second_seed, "id is given as"),
        (lambda record, run: record["departures"].pop(), "departures is given as"),
        (lambda record, run: record["data"].update(images="0"), "data images is given as"),
        (lambda record, run: record["data"].update(synthetic=False), "synthetic is given as"),
        (lambda record, run: record["splits"][0].update(n_dropped=3), "n_dropped is given as 3"),
        (lambda record, run: hair(record)["long"].update(bias=0), "long bias is given as 0"),
        (lambda record, run: hair(record).pop("long"), "long is given as None"),
        (lambda record, run: hair(record).update(red=hair(record)["long"]), "red is given, but"),
    ],
)
def test_verify_rejects_an_edit_of_anything_that_can_be_derived(edit, message):
    result = tiny(protocol="official", seeds=2, set={"dataset.n_samples": 100})
    assert "Not checked" in cli("verify", result.folder).stdout
    edit(result.record, result.folder)
    (result.folder / "result.json").write_text(json.dumps(result.record))
    assert message in cli("verify", result.folder, fails=True).stderr


@pytest.mark.parametrize("swap", [False, True], ids=["other pixels", "names swapped"])
def test_other_images_under_the_same_names_neither_verify_nor_compare(swap, faces):
    run = on(faces)
    picture(1 if swap else 999).save(faces / "000.png")
    picture(0 if swap else 1).save(faces / "001.png")
    assert "different images" in cli("verify", run.folder, "--data-dir", faces, fails=True).stderr
    assert (
        "different images" in fbpbench.compare(run, on(faces, head="kernel"), None, faces).verdict
    )


def test_only_a_result_of_the_second_release_may_leave_subgroups_out():
    run = tiny(protocol="8:2", set={"dataset.n_samples": 200})
    attribute, groups = next(iter(run.splits[0]["subgroups"].items()))
    edited(run, lambda _: groups.popitem())
    assert f"subgroups {attribute}" in cli("verify", run.folder, fails=True).stderr
    edited(run, lambda record: record["data"].pop("public_labels"))
    assert fbpbench.verify(run.folder).n_predictions == run.splits[0]["n_test"]
    edited(run, lambda _: next(iter(groups.values())).update(mae=9.0))
    assert "mae is given as 9.0" in cli("verify", run.folder, fails=True).stderr


def test_a_recipe_may_gain_an_option_after_a_run(monkeypatch):
    def recipe(options):
        method = Method("A paper", {"demo": Recipe("pixels", "ridge", set=options)})
        monkeypatch.setattr("fbpbench_methods.frozen.CLIP_FAST", method)

    recipe({"backbone.size": 4})
    run = fbpbench.run(dataset="demo", method="clip-fast", set={"dataset.n_samples": 50})
    recipe({"backbone.size": 4, "backbone.framing": "whole"})
    assert "framing" not in run.config["backbone"]
    assert fbpbench.verify(run.folder).n_predictions == 50
    recipe({"backbone.size": 8})
    assert "the list of departures" in cli("verify", run.folder, fails=True).stderr


def test_a_run_of_a_recipe_that_has_since_changed_still_verifies(monkeypatch):
    run = tiny(method="diff-fbp", backbone="dit", head="mlp", protocol="8:2")
    assert "since changed" not in str(fbpbench.verify(run))
    later = Recipe("dit", "kernel", set={"backbone.steps": 9}, departures=["It is stronger now."])
    monkeypatch.setitem(DIFF_FBP.recipes, "demo", later)
    assert "recipe, which has since changed" in str(fbpbench.verify(run))
