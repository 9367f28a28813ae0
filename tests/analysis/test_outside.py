"""`data splits` and `import`."""

import csv
import json
from pathlib import Path

import pytest

import fbpbench
from fbpbench.api import UserError
from runs import EDGES, on
from support import as_flags, cli, cli_json, own_dataset, picture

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
