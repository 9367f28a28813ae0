"""`subgroups`."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import fbpbench
from fbpbench.results.statistics.subgroups import Clusters, _furthest, largest_gap_p
from support import cli, cli_json, own_dataset


def singles(values):
    return Clusters.of(np.array(values, float), list(range(len(values))))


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
    rated = table["score"][3::4]
    assert cell["pcc"] == pytest.approx(stats.pearsonr(rated - own, rated).statistic)
    assert record["gaps"][-1]["worst"] == "m × b"
    assert record["gaps"][-1]["p"] < 0.01
    found = fbpbench.subgroups(run, data_dir=faces)
    assert len(found.frame()) == len(found.text("csv").splitlines()) - 1 == 8
    for text in (found.text("markdown"), fbpbench.report(run, faces).read_text("utf-8")):
        assert "&lt;b&gt;a × f" in text
        assert "Largest gap in MAE by ethnicity × gender: the model" in text
        assert "higher for b × m than for" in text
    message = cli("subgroups", run.folder, "--by=gendre", "--data-dir=faces", fails=True).stderr
    assert "Did you mean 'gender'" in message


def test_one_persons_images_count_as_one_cluster():
    values = np.random.RandomState(0).rand(12)
    thrice = Clusters.of(np.repeat(values, 3), np.repeat(range(12), 3))
    assert thrice.interval() == pytest.approx(singles(values).interval())
    wilson = stats.binomtest(9, 12).proportion_ci(method="wilson")
    assert singles([1] * 9 + [0] * 3).share_interval() == pytest.approx(tuple(wilson))


def test_the_largest_of_many_gaps_is_rarely_called_real(monkeypatch):
    monkeypatch.setattr("fbpbench.results.statistics.subgroups.SHUFFLES", 100)
    random, sizes = np.random.RandomState(0), (10, 10, 15, 20, 20, 40, 60, 100)
    studies = [[singles(abs(random.normal(size=n))) for n in sizes] for _ in range(150)]
    assert np.mean([largest_gap_p(groups) < 0.05 for groups in studies]) <= 0.08


def test_larger_errors_in_a_small_group_do_not_pass_for_a_bias(monkeypatch):
    monkeypatch.setattr("fbpbench.results.statistics.subgroups.SHUFFLES", 40)
    random = np.random.RandomState(0)
    studies = [[singles(random.normal(0, 45 / n, n)) for n in (15, 90)] for _ in range(150)]
    assert np.mean([largest_gap_p(groups, own_variances=True) < 0.05 for groups in studies]) <= 0.1
    assert largest_gap_p([singles([0.5] * 10)] * 2, own_variances=True) == 1


def test_the_pairs_that_are_passed_over_never_lie_furthest_apart():
    for means, spreads in np.random.RandomState(0).rand(50, 2, 30):
        every = (means[:, None] - means) / np.sqrt(spreads[:, None] + spreads)
        assert _furthest(means, spreads) == every.max()


def test_opposite_biases_are_found_where_the_errors_are_equal():
    faces = own_dataset(Path("faces"), 43, gender=lambda n: "fm"[n % 2] if n < 40 else "x")
    table = fbpbench.splits("folder", faces, labels=True)
    errors = np.where(np.arange(43) % 2, 0.25, -0.25)
    run = fbpbench.import_predictions(
        table.assign(prediction=table["score"] + errors), "folder", "Mine", faces
    )
    found = fbpbench.subgroups(run, data_dir=faces)
    assert [cell.group for cell in found.cells] == ["f", "m"]
    assert found.notes[0].endswith("p 1.0000. Chance may explain this gap in MAE.")
    assert found.notes[1] == (
        "Largest gap in bias by gender: the model's bias is 0.5000 higher for m than for f, "
        "p 0.0005. Chance rarely gives such a gap in bias."
    )
    assert found.notes[-1] == "Groups not shown, as they have under 10 test images: 1."
    assert found.record()["bias_gaps"][0]["highest"] == "m"
    header, first, _ = found.text("csv").splitlines()
    assert header.endswith(",pcc,largest_gap_p,largest_bias_gap_p")
    assert first.endswith(",1.0,1.0,0.0004998")
