"""What earlier releases stored still opens, and gives the same numbers.

Each release wrote its own folder under `fixtures`, from the demo's drawings.
"""

import json
import shutil
import zipfile
from functools import partialmethod
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fbpbench
from fbpbench.api import UserError
from fbpbench.data.images.decoding import decode
from fbpbench.data.reading.files import DataFiles
from fbpbench.storage.cache import Cache
from fbpbench.training.model_files import load_checkpoint
from fbpbench_datasets.demo import Demo
from fbpbench_dit.features import Features
from support import ROOT, as_flags, cli, own_dataset, tiny

FIXTURES = ROOT / "tests" / "fixtures"
SAVE = Image.Image.save
RELEASES = sorted(path.name for path in FIXTURES.glob("0.*"))
RUNS = sorted((path.parts[-3], path.name) for path in FIXTURES.glob("*/runs/*"))
DIT = {"size": 8, "patch": 4, "width": 8, "depth": 2, "heads": 2, "steps": 6, "batch_size": 8}
DIT = {
    f"backbone.{key}": value for key, value in (DIT | {"warmup": 0, "lr": 0.01, "grid": 1}).items()
}


@pytest.fixture
def release():
    return "0.1.0"


@pytest.fixture(autouse=True)
def copied(release, tmp_path):
    shutil.copytree(FIXTURES / release, tmp_path, dirs_exist_ok=True)


@pytest.fixture(autouse=True)
def released_files(tmp_path_factory, monkeypatch):
    """A drawing is saved with the bytes that the releases saw, if its pixels are still the same.
    Builds of Pillow compress differently, and an id hashes the bytes."""
    archive = zipfile.Path(FIXTURES / "drawings.zip")
    files = {decode(f).tobytes(): f for seed in archive.iterdir() for f in seed.iterdir()}

    def as_released(image, path, *arguments, **options):
        if isinstance(path, Path) and (file := files.get(image.tobytes())):
            path.write_bytes(file.read_bytes())
        else:
            SAVE(image, path, *arguments, **options)

    monkeypatch.setattr(Image.Image, "save", as_released)
    monkeypatch.setenv("FBPBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "released"))


def drawings(**options):
    data = Demo(**options).load(Path(), frozenset(), DataFiles(Cache.default()))
    return data.samples[0].image.parent


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_result_opens_whole_verifies_and_predicts_the_same(name):
    result = fbpbench.load(f"runs/{name}")
    assert result.record == json.loads((result.folder / "result.json").read_text())
    verified = fbpbench.verify(result)
    assert verified.n_predictions == len(result.predictions)
    assert "other bytes" not in str(verified) or name == "evaluated"  # which has other drawings
    assert fbpbench.report(result).exists()
    if result.origin not in (None, "tuned"):  # the others have no models
        return
    stored = result.predictions.query("fold == 1")
    found = fbpbench.predict(result, drawings(n_samples=60) / stored["image"], fold=1)
    assert list(found["prediction"]) == pytest.approx(list(stored["prediction"]), abs=1e-4)
    evaluation = fbpbench.evaluate(result, "demo", set={"dataset.n_samples": 100})
    assert evaluation.n_overlap >= 48


@pytest.mark.parametrize(("release", "name"), [("0.1.0", "ridge"), ("0.2.0", "blend")])
def test_a_result_on_drawings_verifies_where_pillow_compresses_otherwise(name, monkeypatch, cold):
    monkeypatch.setattr(Image.Image, "save", partialmethod(SAVE, compress_level=1))
    cold()
    assert "the id and the images" in cli("verify", f"runs/{name}").stdout
    file = Path("runs", name, "result.json")
    record = json.loads(file.read_text())
    record["splits"][0]["n_train"] += 1
    file.write_text(json.dumps(record))
    assert "n_train is given as" in cli("verify", file.parent, fails=True).stderr


def test_the_results_make_tables_that_say_which_validation_scores_run_high():
    table = fbpbench.table("runs").set_index("method")["validation_caveat"].dropna()
    assert table.to_dict() == {
        "pixels+dit + ldl": "the validation images also chose the epoch",
        "dit + linear, tuned whole": "the validation images also chose the epoch",
        "dit + omega + mlp": "the validation images also chose the epoch; the augmenter's "
        "generator was trained on the validation images",
    }
    cli("leaderboard", "--results=runs")


def test_running_a_method_again_keeps_its_id_and_its_earlier_result():
    old = fbpbench.load("runs/ridge")
    shutil.move(old.folder, Path("runs", old.id))
    new = tiny(out="runs", set={"backbone.size": 4, "train.precision": "fp32"})
    assert new.id == old.id
    assert new.metrics["pcc"] == pytest.approx(old.metrics["pcc"], abs=1e-5)
    assert fbpbench.load(next(new.folder.glob("superseded/*"))).record == old.record


def test_a_network_trained_whole_is_guarded_against_a_changed_backbone(monkeypatch):
    forward = Features.forward
    monkeypatch.setattr(Features, "forward", lambda self, images: 2 * forward(self, images))
    with pytest.raises(UserError, match="no longer computes"):
        fbpbench.predict("runs/dit-tuned", drawings(n_samples=20))


def test_evaluate_finds_the_corpus_that_the_result_did_not_record(tmp_path):
    file = Path("runs/ridge/result.json")
    record = json.loads(file.read_text())
    record["data"]["corpora"] = {"faces": {"n_images": 30}}
    file.write_text(json.dumps(record))
    other = own_dataset(tmp_path / "other", count=50)
    with pytest.raises(UserError, match="put them back"):
        fbpbench.evaluate("runs/ridge", "folder", other)
    own_dataset(tmp_path / "faces", count=30)
    assert fbpbench.evaluate("runs/ridge", "folder", other).n_overlap == 30


@pytest.mark.parametrize("command", [("dit", "--steps=3", "--precision=fp32"), ("gan",)])
def test_a_checkpoint_draws_the_same_images(command):
    kind, *options = command
    cli(kind, "sample", kind, "--count=1", *options)
    new, old = (np.asarray(decode(Path(n)), int) for n in ("samples.png", f"{kind}-sample.png"))
    assert abs(new - old).max() <= 1


def test_checkpoints_serve_a_run(faces):
    settings = {"backbone.checkpoint": "dit", "backbone.grid": 1}
    pretrained = fbpbench.run(dataset="folder", data_dir=faces, head="ridge", set=settings)
    assert pretrained.config["backbone"]["width"] == 8
    settings = {"dataset.n_samples": 60, "augmenter.checkpoint": "gan"}
    options = {"backbone": "pixels", "head": "ridge", "protocol": "8:2", "seeds": 1}
    assert fbpbench.run(augmenter="omega", set=settings, **options).splits[0]["n_synthetic"]


@pytest.mark.parametrize("release", RELEASES)
def test_an_interrupted_training_goes_on_to_the_same_weights():
    command = "dit", "pretrain", "--preset=demo", "--precision=fp32", "--sheets=0", *as_flags(DIT)
    command += "--corpus", drawings(n_samples=20, seed=1)
    assert "already holds this model" in cli(*command, "--out=dit").stderr
    assert "resuming at 3 of 6" in cli(*command, "--out=dit-interrupted").stderr
    resumed, unbroken = (
        torch.cat([t.flatten() for t in load_checkpoint(Path(name)).state.values()])
        for name in ("dit-interrupted", "dit")
    )
    assert (resumed - unbroken).abs().mean() < 1e-4
