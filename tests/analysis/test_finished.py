"""compare, report, verify, predict and evaluate."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import layouts
from fbpbench.api import Scale
from fbpbench.results.read import summarise
from fbpbench.training import model_files
from support import cli, cli_json, own_dataset, picture, predictions, tiny

EDGES = {"dataset.class_edges": "2.5,3.5", "dataset.class_names": "low,=mid,high"}


@pytest.fixture
def faces(tmp_path):
    return own_dataset(tmp_path / "faces", gender=lambda n: ("<b>f", "m")[n % 2])


def on(faces, **options):
    return tiny(dataset="folder", data_dir=faces, **options)


def predicted(*arguments):
    rows = csv.DictReader(cli("predict", *arguments).stdout.splitlines())
    return {Path(row["image"]).name: row["prediction"] for row in rows}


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
    found = predicted(moved, faces, "--fold=3", "--seed=0")
    alone = predicted(moved, faces / expected[0]["image"], "--fold=3")
    for row, value in [
        (expected[0], *alone.values()),
        *((row, found[row["image"]]) for row in expected),
    ]:
        assert value == row["prediction"] or float(value) == pytest.approx(
            float(row["prediction"]), abs=1e-5
        )


def test_predict_averages_the_models(faces):
    run, image = on(faces).folder, faces / "000.png"
    each = [float(predicted(run, image, "--fold", fold)["000.png"]) for fold in range(1, 6)]
    assert len(set(each)) == 5
    assert float(predicted(run, image)["000.png"]) == pytest.approx(sum(each) / 5, abs=1e-5)


def test_predict_names_what_is_wrong(faces):
    run = on(faces).folder
    assert "folds 1 to 5" in cli("predict", run, faces, "--fold=6", fails=True).stderr
    assert (
        "labels.csv: it is not a JPEG"
        in cli("predict", run, faces / "labels.csv", fails=True).stderr
    )
    model_files.model_file(run, 2, 0).write_bytes(b"short")
    assert "fold2.safetensors is damaged" in cli("predict", run, faces, fails=True).stderr


def test_a_model_file_of_format_1_opens(tmp_path):
    scale = {"score_range": [1, 5], "class_names": [], "classes_ordered": True}
    scale |= {"classes_declared": True, "ratings": []}
    frozen = [{"file": None, "sketch": [0.5]}]
    note = json.dumps(
        {"format": 1, "chosen": {"penalty": 1}, "scale": scale, "frozen": frozen, "paths": {}}
    )
    arrays = {"bias": torch.tensor([3.0])}
    (tmp_path / "models").mkdir()
    checksum = "43cd77bd7dda1e68eebb70755b4a9d4c2698de4ebdbbc1333a0b754bdea4d028"
    save_file(
        arrays, tmp_path / "models/seed0-fold1.safetensors", {"note": note, "checksum": checksum}
    )
    model = model_files.load(tmp_path, 1, 0)
    assert (model.fit.arrays["bias"].item(), model.scale) == (3, Scale((1, 5)))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_verify_accepts_an_honest_run_without_its_models(task, faces):
    (faces / "000.png").rename(faces / "=1+1.png")
    (faces / "labels.csv").write_text((faces / "labels.csv").read_text().replace("000", "=1+1"))
    result = on(faces, task=task, set=EDGES)
    assert "'=1+1.png" in {row["image"] for row in predictions(result)}
    shutil.rmtree(result.folder / "models")
    assert "40 predictions" in cli("verify", result.folder, "--data-dir", faces).stdout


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


def test_compare_bootstraps_when_the_labels_are_at_hand(faces):
    a, b = (tiny(head=head, protocol="official", seeds=2).folder for head in ("ridge", "constant"))
    record = cli_json("compare", a, b, "--metric=mae")
    assert record["p"] is None
    low, high = record["bootstrap"]["interval"]
    assert low < record["difference"] < high < 0
    assert record["winner"] == "A"
    assert "No bootstrap: the differences do not vary" in cli("compare", a, a).stdout
    assert "No bootstrap: the metric is undefined" in cli("compare", a, b).stdout
    assert "Did you mean 'mae'" in cli("compare", a, b, "--metric=mea", fails=True).stderr
    a, b = (on(faces, head=head).folder for head in ("ridge", "kernel"))
    assert cli_json("compare", a, b)["bootstrap"] is None
    assert cli_json("compare", a, b, "--data-dir", faces)["bootstrap"]["resamples"] > 1900


class Page(HTMLParser):
    def __init__(self, run, *arguments):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(cli("report", run, *arguments).stdout.strip()).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_keeps_text_as_text(faces):
    name = "=a|b <script>_5%"
    run = on(faces, backbone="dit", augmenter="omega", head="mlp", name=name, set=EDGES).folder
    page = Page(run, "--data-dir", faces)
    assert name in page.text
    assert "<b>f" in page.text
    assert not {"script", "b", "link"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == 5  # scores, head, DiT, GAN, class counts
    assert all(source.startswith("data:image/png") for source in sources)
    assert "needs the labels" in Page(run).text
    odd = EDGES | {"dataset.class_names": r"$\bad{$,b,c"}
    assert "Confusion matrix" in Page(on(faces, task="classification", set=odd).folder).text


def test_evaluate_removes_overlap_and_gives_errors_only_on_one_scale(faces, tmp_path):
    scale = {"dataset.score_range": "1,5"}
    run, other = on(faces, set=scale).folder, own_dataset(tmp_path / "other", count=50)
    picture(0, size=48).save(other / "000.png")  # a resized copy; 39 more are identical
    arguments = "evaluate", run, "--dataset=folder", "--data-dir", other
    record = cli_json(*arguments, "--set=dataset.score_range=1,5")
    assert (record["n_overlap"], record["n_test"]) == (40, 10)
    guesses = predicted(run, other)
    errors = [abs(float(guesses[f"{n:03}.png"]) - (1 + n * 7 % 41 / 10)) for n in range(40, 50)]
    assert record["averaged_models"]["mae"] == pytest.approx(sum(errors) / 10, abs=1e-5)
    assert (
        "none is left"
        in cli("evaluate", run, "--dataset=folder", "--data-dir", faces, fails=True).stderr
    )
    for name in ("mebeauty", "lsafbd"):
        arguments = (
            "evaluate",
            run,
            "--dataset",
            name,
            "--data-dir",
            getattr(layouts, name)(tmp_path),
        )
        assert list(cli_json(*arguments)["metrics"]) == ["pcc", "srcc"]
    assert "only correlations" in cli(*arguments).stdout
