"""`subgroups`."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fbpbench
from fbpbench.results.gaps import Faces, largest_gap_p, publishable
from support import cli, cli_json, own_dataset


def singles(values):
    return Faces.of(np.array(values, float), list(range(len(values))))


def test_crossed_cells_have_their_own_errors_and_the_planted_gap_is_found():
    columns = {"gender": lambda n: "fm"[n % 2], "ethnicity": lambda n: ("<b>a", "b")[n // 2 % 2]}
    faces = own_dataset(Path("faces"), 60, **columns)
    table = fbpbench.splits("folder", faces, labels=True)
    errors = np.random.RandomState(0).rand(60) / 5 + (np.arange(60) % 4 == 3)
    run = fbpbench.import_predictions(
        table.assign(prediction=table["score"] - errors), "folder", "Mine", faces
    )
    record = cli_json("subgroups", run.folder, "--by=gender", "--by=ethnicity", "--data-dir=faces")
    cell, own = record["subgroups"][-1], errors[3::4]
    assert (cell["attribute"], cell["group"], cell["n"]) == ("gender × ethnicity", "m × b", 15)
    expected = own.mean(), -own.mean(), *stats.ttest_1samp(own, 0).confidence_interval()
    assert [cell[key] for key in ("score", "bias", "low", "high")] == pytest.approx(expected)
    assert record["gaps"][-1]["worst"] == "m × b"
    assert record["gaps"][-1]["p"] < 0.01
    found = fbpbench.subgroups(run, data_dir=faces)
    assert len(found.frame()) == len(found.text("csv").splitlines()) - 1 == 8
    for text in (found.text("markdown"), fbpbench.report(run, faces).read_text("utf-8")):
        assert "&lt;b&gt;a × f" in text
        assert "Largest gap by ethnicity × gender: b × m is worse" in text
    message = cli("subgroups", run.folder, "--by=gendre", "--data-dir=faces", fails=True).stderr
    assert "Did you mean 'gender'" in message


def test_one_persons_images_count_as_one_face():
    values = np.random.RandomState(0).rand(12)
    thrice = Faces.of(np.repeat(values, 3), np.repeat(range(12), 3))
    assert thrice.interval() == pytest.approx(singles(values).interval())
    wilson = stats.binomtest(9, 12).proportion_ci(method="wilson")
    assert singles([1] * 9 + [0] * 3).share_interval() == pytest.approx(tuple(wilson))


def test_the_largest_of_many_gaps_is_rarely_called_real(monkeypatch):
    monkeypatch.setattr("fbpbench.results.gaps.SHUFFLES", 100)
    random, sizes = np.random.RandomState(0), (10, 10, 15, 20, 20, 40, 60, 100)
    studies = [[singles(abs(random.normal(size=n))) for n in sizes] for _ in range(150)]
    assert np.mean([largest_gap_p(groups) < 0.05 for groups in studies]) <= 0.08


def test_a_small_cell_cannot_be_got_by_subtraction():
    cells = {"fa": range(3), "fb": range(3, 33), "ma": range(33, 53), "mb": range(53, 93)}
    groups = {("both", name): frozenset(rows) for name, rows in cells.items()}
    for letter in "fmab":
        groups["one", letter] = frozenset(
            n for c, rows in cells.items() if letter in c for n in rows
        )
    assert {name for _, name in publishable(groups, 93)} == set("fmab")
