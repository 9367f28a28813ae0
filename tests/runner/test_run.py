"""Whole runs, through `fbpbench.run` and the command line."""

import json
import subprocess
import sys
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
    (path,) = Path("results").glob("*/result.json")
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --backbone restnet18", "Did you mean 'resnet18'"),
        ("run --augmenter omgea", "Did you mean 'omega'"),
        ("run --set head.hiden=3", "Did you mean 'head.hidden'"),
        ("run --set haed.hidden=3", "Did you mean 'head'"),
        ("run --protocol 5-fold", "Did you mean '5fold'"),
        ("run --backbon dit", "--backbone"),
        ("leaderbord", "Did you mean 'leaderboard'"),
        ("run --set head.hidden=wide", "head.hidden cannot be 'wide'"),
        ("run --set head.hidden=0", "at least 1"),
        ("run --set train.lr=nan", "train.lr cannot be"),
        ("run --seeds 0", "from 1"),
        ("run --seeds 1000000000", "to 1,000"),
        ("run --set backbone.size=20000", "at most"),
        ("run --backbone pixels --set backbone.size=20000", "at most"),
        ("run --set head.hidden=1000000000", "at most"),
        ("run --name caf\udce9", "one line of UTF-8 text"),
        ("run --name two\nlines", "one line of UTF-8 text"),
        ("run --dataset scut-fbp5500", "SCUT-FBP5500-Database-Release"),
        ("run --dataset mebeauty --data-dir nowhere", "original_images/"),
        ("run --data-dir .", "--data-dir would be ignored"),
        ("run --head ridge --tune full", "use a trainable head"),
        ("run --head ridge --set train.epochs=3", "would have no effect"),
        ("run --preset paper", "backbone.corpus"),
        ("run --backbone pixels --augmenter omega --preset paper", "auxiliary"),
        ("run --backbone pixels --augmenter gan --set augmenter.ratio=25", "25%"),
        ("run --backbone pixels+pixels", "twice"),
        ("run --device cuda", "no device 'cuda'"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(arguments, message):
    outcome = cli(*arguments.split(" "), fails=True)
    assert message in outcome.stderr
    assert not outcome.stdout
    assert not Path("results").exists()


def test_data_that_lacks_what_a_method_needs_is_refused(tmp_path):
    options = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces")}
    with pytest.raises(UserError, match="histogram"):
        tiny(head="ldl", **options)
    with pytest.raises(UserError, match="class_edges"):
        tiny(task="classification", **options)
    with pytest.raises(UserError, match="lists no train"):
        tiny(protocol="official", **options)


@pytest.mark.parametrize("arguments", [["--help"], ["plugins"], ["dit", "--help"], ["run", "-h"]])
def test_help_and_listing_import_nothing_heavy(arguments):
    code = f"""
import sys
from fbpbench.cli import main
main({arguments}, standalone_mode=False)
assert not {{"torch", "pandas", "numpy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_splits_bar_begins_after_the_features_are_extracted(cold, monkeypatch):
    labels, bar = [], progress.bar
    monkeypatch.setattr(
        progress, "bar", lambda label, *sizes: labels.append(label) or bar(label, *sizes)
    )
    cold()
    tiny()
    assert labels[-2:] == ["Extracting features", "Splits"]
