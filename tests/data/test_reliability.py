"""The raters' agreement, against published figures and a simulation whose truth is known."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import f_oneway

from fbpbench.api import Data, Sample, Scale
from fbpbench.data.reliability import measure, reliability
from support import cli, cli_json, tiny

# Table 2 of Shrout and Fleiss (1979), for which they give ICC(1,1) = .17 and ICC(1,4) = .44.
JUDGED = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]


def test_the_worked_case_of_shrout_and_fleiss():
    found = measure(JUDGED, 4)
    assert (found.n_ratings, round(found.icc, 2), round(found.icc_mean, 2)) == (24, 0.17, 0.44)
    assert found.icc_mean == pytest.approx(1 - 1 / f_oneway(*JUDGED).statistic, abs=1e-6)
    assert found.ceiling == pytest.approx(found.icc_mean**0.5, abs=1e-5)


def test_the_ceiling_is_the_pcc_of_the_true_scores():
    random = np.random.RandomState(0)
    truth = random.normal(0, 1, 3000)
    groups = [score + random.normal(0, 2, random.randint(1, 12)) for score in truth]
    found = measure(groups, None)
    means = [group.mean() for group in groups]
    assert found.ceiling == pytest.approx(np.corrcoef(truth, means)[0, 1], abs=0.02)
    assert found.icc == pytest.approx(1 / 5, abs=0.02)
    even = measure([score + random.normal(0, 2, 8) for score in truth], None)
    assert even.split_half == pytest.approx(1 / (1 + 4 / 8), abs=0.02)


def test_the_order_of_the_ratings_changes_nothing():
    assert measure([group[::-1] for group in JUDGED], 4) == measure(JUDGED, 4)


@pytest.mark.parametrize("groups", [[[1], [2], [3]], [[3, 3], [3, 3]], [[1, 2]]])
def test_too_little_to_measure_gives_only_counts(groups):
    found = measure(groups, None)
    assert (found.icc, found.split_half, found.ceiling) == (None, None, None)


def from_histograms(groups):
    shares = [tuple(group.count(n) / len(group) for n in range(1, 11)) for group in groups]
    samples = [Sample(str(n), Path(), histogram=histogram) for n, histogram in enumerate(shares)]
    return reliability(Data(samples, Scale(ratings=tuple(range(1, 11)))))


def test_histograms_are_enough_only_if_they_show_the_number_of_raters():
    assert from_histograms(JUDGED) == measure(JUDGED, None)
    assert from_histograms([group[: 3 + n % 2] for n, group in enumerate(JUDGED)]) is None


def test_data_check_reports_the_raters():
    raters = cli_json("data", "check", "--dataset=demo", "--set=dataset.n_samples=60")["raters"]
    assert (raters["n_raters"], raters["n_ratings"]) == (60, 3600)
    assert 0.5 < raters["icc"] < 0.7
    assert 0.99 < raters["ceiling"] < 1


def test_a_result_keeps_the_raters_and_verify_checks_them():
    result = tiny(protocol="8:2")
    raters = cli_json("data", "check", "--dataset=demo", "--set=dataset.n_samples=60")["raters"]
    assert result.record["data"]["raters"] == raters
    assert f"caps PCC at about {raters['ceiling']:.3f}" in str(result)
    cli("verify", result.folder)
    record = json.loads((result.folder / "result.json").read_text())
    record["data"]["raters"]["ceiling"] = 0.5
    (result.folder / "result.json").write_text(json.dumps(record))
    assert "raters ceiling" in cli("verify", result.folder, fails=True).stderr
