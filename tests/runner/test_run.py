"""Whole runs, through `fbpbench.run` and the command line."""

import json
from pathlib import Path

import pytest

import fbpbench
from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.training.model_files import load_model, model_file
from support import (
    TINY_DIT,
    TINY_GAN,
    as_flags,
    cli,
    cli_json,
    own_dataset,
    pictures,
    predictions,
    tiny,
)

HEADS = ["mlp", "linear", "ridge", "kernel", "ldl", "constant"]
TASKS = ["regression", "classification"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("head", [head for head in HEADS if head != "constant"])
def test_every_head_beats_the_constant_one(head, task):
    options = {"backbone": "pixels", "task": task, "protocol": "official", "seeds": 1}
    learnt, floor = (fbpbench.run(head=name, **options).metrics for name in (head, "constant"))
    if task == "regression":
        assert learnt["mae"]["mean"] < 0.6 * floor["mae"]["mean"]
        assert floor["pcc"] == floor["srcc"] == {"mean": None, "std": None}
    else:
        assert learnt["accuracy"]["mean"] > floor["accuracy"]["mean"]
        assert learnt["macro_f1"]["mean"] > 1.5 * floor["macro_f1"]["mean"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    ("protocol", "folds", "seeds", "tested"),
    [("5fold", 5, 1, 60), ("8:2", 1, 5, 12), ("official", 1, 5, 24)],
)
def test_protocols(protocol, folds, seeds, tested, task):
    result = tiny(protocol=protocol, task=task, seeds=None)
    assert len(result.splits) == len(result.frame()) == folds * seeds
    assert {split["n_train"] + split["n_test"] for split in result.splits} == {60}
    assert len({row["image"] for row in predictions(result)}) == tested
    assert len(predictions(result)) == tested * seeds


def test_the_headline_command_prints_a_table_and_the_way_to_real_data():
    small = as_flags(TINY_DIT | TINY_GAN | {"dataset.n_samples": 60, "train.epochs": 2})
    outcome = cli("run", "--backbone", "dit", "--augmenter", "omega", *small)
    assert "dit + omega + mlp on demo" in outcome.stdout
    assert "preset demo, dataset.n_samples=60" in outcome.stdout
    assert "--dataset scut-fbp5500" in outcome.stderr
    assert "corrected p" in outcome.stdout.splitlines()[-2]
    (path,) = Path("results").glob("*omega*/result.json")
    for split in json.loads(path.read_text())["splits"]:
        assert split["n_synthetic"] == sum(split["class_counts"]["real"][n] for n in "04") > 0
        assert split["pretraining"]["dit"]["n_images"] == split["n_train"]
        assert split["augmenter"]["training"]["n_images"] == split["n_train"]


def test_the_result_holds_no_path_and_no_label(tmp_path):
    folder = own_dataset(tmp_path / "faces")
    corpus = pictures(tmp_path / "corpus", [f"{n}.png" for n in range(8)], 500)
    settings = as_flags(TINY_DIT | {"backbone.corpus": corpus})
    record = cli_json("run", "--dataset=folder", "--data-dir", folder, "--head=ridge", *settings)
    assert record["config"]["backbone"]["corpus"]["file"] == "corpus"
    run = Path("results", record["id"])
    assert json.loads((run / "result.json").read_text()) == record
    assert str(tmp_path) not in json.dumps(record)
    assert (run / "predictions.csv").read_text().startswith("seed,fold,image,prediction\n")
    assert record["validation"]["mae"]["mean"] > 0


def test_a_run_and_its_augmented_twin_share_a_fingerprint():
    plain, twin = tiny(), tiny(augmenter="omega", set={"augmenter.source": "resample"})
    assert plain.record["fingerprint"] == twin.record["fingerprint"]
    assert plain.id != twin.id
    assert tiny(task="classification").record["fingerprint"] != plain.record["fingerprint"]


@pytest.mark.parametrize("tune", ["frozen", "full"])
def test_joined_backbones_take_their_own_options(tune):
    settings = {"pixels.size": 4, "dit.size": 16, "dit.pretrained": False, "dit.grid": 1}
    result = tiny(backbone="pixels+dit", head="linear", tune=tune, protocol="8:2", set=settings)
    assert load_model(model_file(result.folder, 1, 0)).fit.arrays["head.0.weight"].shape == (
        1,
        48 + 64,
    )
    assert result.config["backbone"]["pixels.size"] == 4


def test_dry_run_says_what_is_cached_and_writes_nothing(cold):
    cold()
    flags = ["run", "--protocol=8:2", "--seeds=1", "--head=ridge", "--augmenter=gan"]
    flags += as_flags(TINY_DIT | TINY_GAN | {"dataset.n_samples": 60})

    def statuses():
        return {s["stage"]: s["status"] for s in cli_json(*flags, "--dry-run")["stages"][1:]}

    assert set(statuses().values()) == {"to do"}
    assert not Path("results").exists()
    cli(*flags)
    assert statuses() == {
        "train the DiT": "cached",
        "features of dit": "cached",
        "train the GAN": "cached",
        "augment by gan": "finished",
        "fit ridge": "finished",
    }


def test_data_that_lacks_what_a_method_needs_is_refused(tmp_path):
    options = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces")}
    with pytest.raises(UserError, match="histogram"):
        tiny(head="ldl", **options)
    with pytest.raises(UserError, match="class_edges"):
        tiny(task="classification", **options)
    with pytest.raises(UserError, match="no official or listed train"):
        tiny(protocol="official", **options)


def test_the_splits_bar_begins_after_the_features_are_extracted(cold, monkeypatch):
    labels, bar = [], progress.bar
    monkeypatch.setattr(
        progress, "bar", lambda label, *sizes: labels.append(label) or bar(label, *sizes)
    )
    cold()
    tiny()
    assert labels[-2:] == ["Extracting features", "Splits"]
