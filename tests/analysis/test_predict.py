"""`predict`."""

import csv
import shutil
from pathlib import Path
from statistics import fmean

import pandas as pd
import pytest
from PIL import Image

import fbpbench
from fbpbench.api import UserError
from fbpbench.storage.csvtext import unguarded
from fbpbench.training import model_files
from runs import EDGES, on, predicted
from support import cli, picture, tiny


@pytest.mark.parametrize(
    "method",
    [
        {"head": "kernel"},
        {"head": "kernel", "task": "classification", "set": EDGES},
        {"head": "mlp", "backbone": "dit", "augmenter": "omega"},
        {"head": "linear", "backbone": "dit", "tune": "full"},
        {"backbone": "pixels+dit", "set": {"dit.size": 16, "dit.steps": 2, "pixels.size": 4}},
    ],
    ids=str,
)
def test_predict_repeats_a_splits_predictions_without_the_cache(method, faces, cold):
    result = on(faces, **method)
    cold()
    moved = shutil.move(result.folder, "moved")
    expected = [
        row
        for row in csv.DictReader(Path(moved, "predictions.csv").read_text().splitlines())
        if row["fold"] == "3"
    ]
    found = predicted(moved, faces, fold=3, seed=0)
    alone = predicted(moved, faces / expected[0]["image"], fold=3)
    for row, value in [
        (expected[0], *alone.values()),
        *((row, found[row["image"]]) for row in expected),
    ]:
        assert value == unguarded(row["prediction"]) or float(value) == pytest.approx(
            float(row["prediction"]), abs=1e-5
        )


def test_predict_averages_the_models(faces):
    run, image = on(faces).folder, faces / "000.png"
    each = [float(predicted(run, image, fold=fold)["000.png"]) for fold in range(1, 6)]
    assert len(set(each)) == 5
    assert float(predicted(run, image)["000.png"]) == pytest.approx(sum(each) / 5, abs=1e-5)


def test_predict_prints_few_digits_and_an_interval_from_the_validation_errors():
    result = tiny()
    picture(0).save("new.png")
    error = fmean(split["validation"]["rmse"] ** 2 for split in result.splits) ** 0.5
    score = predicted(result, "new.png")["new.png"]
    expected = score, max(1, score - 1.96 * error), min(5, score + 1.96 * error)
    assert 0.1 < error < 1
    assert cli("predict", result.folder, "new.png").stdout.splitlines() == [
        "image,prediction,low,high,note",
        ",".join(["new.png", *(str(round(value, 2)) for value in expected), "used as it is"]),
    ]


def test_predict_names_what_is_wrong(faces):
    run = on(faces).folder
    assert "folds 1 to 5" in cli("predict", run, faces, "--fold=6", fails=True).stderr
    assert (
        "labels.csv: it is not a JPEG"
        in cli("predict", run, faces / "labels.csv", fails=True).stderr
    )
    model_files.model_file(run, 2, 0).write_bytes(b"short")
    assert "fold2.safetensors is damaged" in cli("predict", run, faces, fails=True).stderr


def test_predict_names_the_files_of_a_folder_that_it_skips(faces):
    picture(0).save(faces / "moving.gif")
    outcome = cli("predict", on(faces).folder, faces)
    assert "moving.gif" in outcome.stderr
    assert len(outcome.stdout.splitlines()) == 51


def test_predict_replaces_only_its_own_output(faces):
    run, labels = on(faces).folder, (faces / "labels.csv").read_bytes()
    Path("own.csv").write_text("image,prediction\nmine.png,3\n")
    for file in (faces / "labels.csv", run / "predictions.csv", faces, "own.csv"):
        assert "another --out" in cli("predict", run, faces, "--out", file, fails=True).stderr
    assert (faces / "labels.csv").read_bytes() == labels
    for image in ("000.png", "001.png"):
        cli("predict", run, faces / image, "--out=scores.csv")
        assert image in Path("scores.csv").read_text()
    Path("scores.csv").write_text(Path("scores.csv").read_text() + "mine.png,3,,,by hand\n")
    assert "another --out" in cli("predict", run, faces, "--out=scores.csv", fails=True).stderr


def test_predict_gives_a_row_for_each_path_or_image_in_order(faces):
    run = on(faces)
    alone = predicted(run, faces)
    names = pd.Series(["007.png", "002.png", "007.png", "001.png"], index=[9, 4, 2, 30])
    table = fbpbench.predict(run, faces / names)
    assert table["prediction"].to_dict() == pytest.approx(names.map(alone).to_dict(), abs=1e-5)
    with Image.open(faces / "002.png") as opened:
        given = [picture(7), opened, picture(7).convert("CMYK"), faces / "001.png"]
        mixed = fbpbench.predict(run, given)
    assert list(mixed["prediction"]) == pytest.approx(list(table["prediction"]), abs=1e-5)
    assert list(mixed["image"][:2]) == ["image 1", str(faces / "002.png")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.png", "absent.png does not exist"),
        (pd.Series(["faces/000.png", None]), "Image 2 is neither a path nor a PIL image"),
        (3, "Image 1 is neither"),
        ([], "no images"),
    ],
)
def test_predict_refuses_what_is_no_image(given, message, faces):
    with pytest.raises(UserError, match=message):
        fbpbench.predict(on(faces), given)
