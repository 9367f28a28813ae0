"""`data splits` and `import`."""

import csv
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fbpbench
import layouts
from fbpbench.api import UserError
from runs import EDGES, on
from support import as_flags, cli, cli_json, own_dataset, picture, pictures

DATA = "--dataset=folder", "--data-dir=faces"


def imported(lines, *options, fails=False):
    Path("mine.csv").write_text("\n".join(lines), "utf-8")
    arguments = "import", "mine.csv", *DATA, "--name=Mine", *options
    return cli(*arguments, fails=True).stderr if fails else cli_json(*arguments)


def lines_of(run):
    return (run.folder / "predictions.csv").read_text().splitlines()


@pytest.mark.parametrize(("task", "protocol"), [("regression", "5fold"), ("classification", "8:2")])
def test_a_runs_predictions_give_its_scores_and_are_marked_everywhere(task, protocol, faces):
    run = on(faces, task=task, protocol=protocol, seeds=2, set=EDGES)
    record = imported(lines_of(run), f"--task={task}", f"--protocol={protocol}", *as_flags(EDGES))
    assert (record["metrics"], record["fingerprint"]) == (run.metrics, run.record["fingerprint"])
    mine = fbpbench.load(Path("results", record["id"]))
    assert mine.predictions.equals(run.predictions)
    for text in (
        str(mine),
        str(fbpbench.compare(run, mine)),
        *fbpbench.table(mine)["method"],
        fbpbench.report(mine).read_text("utf-8"),
    ):
        assert "Mine (imported)" in text
    assert "imported predictions" in str(fbpbench.verify(mine, faces))
    assert "no model to predict with" in cli("predict", mine.folder, faces, fails=True).stderr
    record["config"].pop("origin"), record["config"].pop("made_from")
    (mine.folder / "result.json").write_text(json.dumps(record))
    assert "id is given as" in cli("verify", mine.folder, DATA[1], fails=True).stderr


def test_the_table_may_come_as_people_save_it_and_a_new_one_supersedes_the_old(faces):
    run = on(faces)
    rows = [line.split(",") for line in reversed(lines_of(run)[1:])]
    saved = [f"C:\\x\\{i};{p.replace('.', ',')};{int(f) - 1};42" for _, f, i, p in rows]
    record = imported(["\ufeffMy model;;;", "File name;Pred;Fold;Seed", *saved])
    assert record["metrics"] == run.metrics
    frame = run.predictions[["image", "prediction"]]
    same = fbpbench.import_predictions(frame, "folder", "Mine", faces)
    assert same.record == record
    shifted = frame.assign(prediction=frame["prediction"] + 1)
    assert fbpbench.import_predictions(shifted, "folder", "Mine", faces).metrics != run.metrics
    assert fbpbench.load(next(same.folder.glob("superseded/*"))).record == record


def test_a_missing_repeated_or_misplaced_image_is_named(faces):
    header, *rows = lines_of(on(faces))
    names = [row.split(",")[2] for row in rows]
    rows[1] = rows[1].replace("0,1,", "0,3,")
    rows[2] = f"0,1,{names[2]},nan"
    message = imported([header, *rows[:-1], rows[0], "0,1,other.png,3"], fails=True)
    for fault in (
        f"row 3: {names[1]}: it is tested in fold 1, not in fold 3",
        f"row 4: {names[2]}: the prediction 'nan' is not a number",
        f"row 51: {names[0]}: it is repeated from mine.csv row 2",
        "other.png: there is no such image",
        f"{names[-1]} is missing",
    ):
        assert fault in message
    assert "it is not a test image" in imported([header, *rows], "--protocol=8:2", fails=True)
    with pytest.raises(UserError, match="prediction"):
        fbpbench.import_predictions(faces / "labels.csv", "folder", "Labels", faces)


@pytest.mark.parametrize("protocol", ["5fold", "official"])
def test_the_written_split_is_the_runs_own_and_bars_copies_of_test_images(protocol):
    sides = {"fold": lambda n: n % 5 + 1, "split": lambda n: "train" if n % 5 else "test"}
    faces = own_dataset(Path("faces"), 50, **sides)
    picture(0).save(faces / "001.png")
    command = "data", "splits", *DATA, f"--protocol={protocol}", "--out=split.csv"
    cli(*command)
    first, second, third, *_ = csv.DictReader(Path("split.csv").read_text().splitlines())
    if protocol == "5fold":
        assert first == {"image": "000.png", "fold": "1", "leave_out_of": "2"}
        assert (second["leave_out_of"], third["leave_out_of"]) == ("1", "")
    else:
        assert [row["split"] for row in (first, second, third)] == ["test", "unused", "train"]
    assert on(faces, split_file="split.csv").table == on(faces, protocol=protocol).table
    assert "exists" in cli(*command, "--labels", fails=True).stderr
    assert fbpbench.splits("folder", faces, labels=True)["score"][1] == 1.7


@pytest.fixture
def guesses(faces):
    """Each image's fold and true score, and a prediction near it."""
    table = fbpbench.splits("folder", faces, labels=True)[["image", "fold", "score"]]
    return table.assign(pred=table["score"] + np.resize([0.3, -0.3], len(table)))


def mae(table, **options):
    result = fbpbench.import_predictions(table, "folder", "Mine", "faces", **options)
    return result.metrics["mae"]["mean"]


def test_true_labels_that_contradict_the_dataset_are_refused(guesses):
    assert mae(guesses.assign(gt=guesses["score"] / 5)) == pytest.approx(0.3)
    shuffled = guesses[["score", "pred"]].assign(image=np.roll(guesses["image"], 1))
    with pytest.raises(UserError, match=r"column 'y'.*differs from the dataset's in 50 of 50"):
        mae(shuffled.rename(columns={"score": "y"}))
    shuffled.loc[0, "score"] = np.nan
    with pytest.raises(UserError, match="column 'y_true'"):
        mae(shuffled.assign(y_true=shuffled.pop("score") / 5))


def test_the_labels_themselves_are_refused(guesses, faces):
    for labels in (guesses["score"], guesses["score"].round(1), guesses["score"] * 20 - 3):
        with pytest.raises(UserError, match="own labels"):
            mae(guesses.assign(pred=labels))
    options = {"task": "classification", "set": EDGES}
    with pytest.raises(UserError, match="own labels"):
        mae(fbpbench.splits("folder", faces, labels=True, **options), column="class", **options)
    assert not Path("results").exists()


def test_one_fold_is_recognised(guesses):
    with pytest.raises(UserError, match=r"images of fold 2\. These folds are missing: 1, 3, 4, 5"):
        mae(guesses[guesses["fold"] == 2])


def test_predictions_under_another_header_above_a_summary_or_in_a_series(guesses):
    summary = pd.DataFrame({"pred": [0.95]})
    table = pd.concat([guesses, summary]).rename(columns={"pred": "pred_beauty"})
    assert mae(table) == mae(guesses.set_index("image")["pred"]) == pytest.approx(0.3)
    with pytest.raises(UserError, match=r"(?s)--column.*output"):
        mae(table := guesses.rename(columns={"pred": "output"}))
    assert mae(table, column="output") == pytest.approx(0.3)


def test_a_datasets_other_names_are_understood(tmp_path):
    root = layouts.scut(tmp_path)

    def record(old_names):
        rows = [(name, n % 4) for n, (name, _) in enumerate(layouts.scut_rows(old_names))]
        table = pd.DataFrame(rows, columns=["image", "prediction"])
        return fbpbench.import_predictions(table, "scut-fbp5500", "Mine", root).record

    assert record(old_names=True) == record(old_names=False)


@pytest.mark.parametrize("row", ["x,1,0\n", ",1,0\n", "000.png,1,{}\n"])
def test_a_long_file_that_does_not_fit_is_not_read_to_its_end(row, guesses):
    Path("long.csv").write_text("image,pred,seed\n" + "".join(map(row.format, range(200_000))))
    tracemalloc.start()
    with pytest.raises(UserError, match=r"stopped at row [12]001|1,000 seeds"):
        mae("long.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_a_missing_file_or_a_series_gets_a_message(faces):
    series = pd.Series([1.0, 2.0])
    for call, message in (
        (lambda: mae("absent.csv"), "absent.csv does not exist"),
        (lambda: mae(series), "which image each prediction is for"),
        (lambda: on(faces, split_file="absent.csv"), "absent.csv does not exist"),
        (lambda: fbpbench.splits("folder", faces, split_file="absent.csv"), "does not exist"),
        (lambda: fbpbench.splits("folder", series), "data_dir must be text"),
        (lambda: fbpbench.splits(series), "A Series cannot be a dataset"),
        (lambda: fbpbench.run(dataset=series), "A Series cannot be a dataset"),
    ):
        with pytest.raises(UserError, match=message):
            call()


def test_an_ordered_categorical_keeps_its_order_in_every_function(faces):
    order = ["low", "mid", "high"]
    table = pd.read_csv(faces / "labels.csv")[["image"]]
    table["class"] = pd.Categorical(np.resize(order, len(table)), order, ordered=True)
    options = {"data_dir": faces, "task": "classification"}
    guessed = table[["image"]].assign(prediction="low")
    mine = fbpbench.import_predictions(guessed, table, "Mine", **options)
    run = fbpbench.run(dataset=table, backbone="pixels", head="constant", **options)
    assert mine.record["data"]["class_names"] == order
    assert (mine.table, mine.config["dataset"]) == (run.table, run.config["dataset"])
    pictures(Path("others"), table["image"], 500)
    assert fbpbench.evaluate(run, table, "others").saved.record["data"]["class_names"] == order
