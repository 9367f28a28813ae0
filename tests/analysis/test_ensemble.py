"""`ensemble`."""

import csv
import json

import numpy as np
import pytest

import fbpbench
import guests
from fbpbench.api import UserError
from fbpbench.results.predictions import read_validation
from runs import EDGES, on
from support import cli, cli_json, tiny


def test_it_is_the_mean_and_has_a_validation_score_of_its_own(faces):
    a, b = on(faces), on(faces, head="constant")
    record = cli_json("ensemble", a.folder, b.folder, "--data-dir", faces, "--out=joined")
    joined = fbpbench.load(f"joined/{record['id']}")
    mean = (a.predictions["prediction"] + b.predictions["prediction"]) / 2
    assert list(joined.predictions["prediction"]) == pytest.approx(list(mean))
    rows = csv.DictReader((faces / "labels.csv").read_text().splitlines())
    rated = {row["image"]: float(row["score"]) for row in rows}
    ours, theirs = (read_validation(run.folder)[0, 2] for run in (a, b))
    own = np.mean([abs(ours[image] - rated[image]) for image in ours])
    both = np.mean([abs((ours[image] + theirs[image]) / 2 - rated[image]) for image in ours])
    found = [run.splits[1]["validation"]["mae"] for run in (a, joined)]
    assert found == pytest.approx([own, both], abs=1e-5)
    assert ours.keys().isdisjoint(a.predictions_by_split()[0, 2])
    assert fbpbench.ensemble([b, a], faces, out="joined") == joined
    assert fbpbench.verify(joined, faces).n_predictions == 50
    assert a.id in cli("predict", joined.folder, faces, fails=True).stderr
    for runs, message in (([a, a], "different runs"), ([a, on(faces, protocol="8:2")], "differ")):
        with pytest.raises(UserError, match=message):
            fbpbench.ensemble(runs, faces)


def test_classes_are_voted_on_and_an_imported_run_marks_the_whole(faces):
    options = {"data_dir": faces, "task": "classification", "set": EDGES}
    frame = fbpbench.splits("folder", **options)[["image"]]
    said = {
        "a": ["low", "low", "high"],
        "b": ["high", "=mid", "low"],
        "c": ["HIGH", "high", "high"],
    }
    runs = [
        fbpbench.import_predictions(
            frame.assign(prediction=first + ["low"] * 47), "folder", name, **options
        )
        for name, first in said.items()
    ]
    joined = fbpbench.ensemble(runs, faces, name="Vote")
    votes = joined.predictions.sort_values("image")["prediction"]
    assert list(votes[:3]) == ["high", "low", "high"]
    assert joined.validation is None
    assert "Vote: ensemble of 3 (imported)" in fbpbench.report(joined).read_text("utf-8")
    with pytest.raises(UserError, match="three or more"):
        fbpbench.ensemble(runs[:2], faces)


@pytest.mark.parametrize("nested", [False, True])
def test_the_mark_of_imported_predictions_cannot_be_removed(nested):
    own = tiny()
    outside = fbpbench.import_predictions(
        own.predictions, "demo", "x", set={"dataset.n_samples": 60}
    )
    joined = fbpbench.ensemble([own, outside])
    if nested:
        joined = fbpbench.ensemble([own, joined])
    for source in joined.record["sources"]:
        source["imported"] = False
    (joined.folder / "result.json").write_text(json.dumps(joined.record))
    with pytest.raises(UserError, match="not marked so"):
        fbpbench.verify(joined.folder)


def test_an_ensemble_is_marked_once_a_member_has_changed(site):
    guests.fitted_head(site)
    joined = fbpbench.ensemble([tiny(), tiny(head="own")])
    assert "changed" not in str(joined)
    guests.fitted_head(site, "1.0")
    site.restart()
    changed = tiny(head="own")
    assert fbpbench.load(joined.folder).changed_sources == [changed.id]
    assert fbpbench.table()["method"].str.contains("has since changed").sum() == 1
    assert not fbpbench.ensemble([tiny(), changed]).changed_sources
