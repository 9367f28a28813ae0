"""The metrics against scipy and scikit-learn, and which of them a result may hold."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from fbpbench.api import Sample, Scale
from fbpbench.results.statistics.metrics import weighted
from fbpbench.results.statistics.scoring import Scorer
from support import cli, cli_json, own_dataset, tiny

SCORES, CLASSES = (
    Scorer("regression", Scale()),
    Scorer("classification", Scale(None, tuple("abcde"))),
)


def samples(values, **subgroups):
    return [
        Sample(
            "",
            Path(),
            value,
            int(value),
            subgroups={k: v[n] for k, v in subgroups.items() if v[n] != " "},
        )
        for n, value in enumerate(values)
    ]


def reference(predicted, rated):
    p, r, f1, _ = metrics.precision_recall_fscore_support(
        rated, predicted, average="macro", zero_division=0
    )
    return {
        "pcc": stats.pearsonr(predicted, rated).statistic,
        "srcc": stats.spearmanr(predicted, rated).statistic,
        "mae": metrics.mean_absolute_error(rated, predicted),
        "rmse": metrics.root_mean_squared_error(rated, predicted),
        "accuracy": metrics.accuracy_score(rated, predicted),
        "macro_f1": f1,
        "balanced_accuracy": metrics.balanced_accuracy_score(rated, predicted),
        "macro_f1_pr": 2 * p * r / (p + r),
    }


def test_every_metric_plain_and_resampled():
    random = np.random.RandomState(0)
    rated, counts = random.randint(4, size=50), random.multinomial(50, np.ones(50) / 50)
    predicted = (rated + random.randint(3, size=50)).clip(1, 4)
    found = SCORES.metrics(predicted, samples(rated))
    found |= CLASSES.metrics(["abcde"[label] for label in predicted], samples(rated))
    assert found == pytest.approx(reference(predicted, rated), abs=1e-6)
    for name, value in reference(predicted.repeat(counts), rated.repeat(counts)).items():
        assert weighted(name, 1.0 * predicted, 1.0 * rated, counts[None] / 50) == pytest.approx(
            value
        )
    assert SCORES.metrics([3.1] * 50, samples(rated))["pcc"] is None


def test_confusion_and_bias():
    test = samples([0] * 10 + [2] * 10, side="L" * 10 + "R" * 10)
    scores = CLASSES.split(list("aaaaaaabbd" + "ccccccccaa"), test, pooled=False)
    assert scores["confusion"] == [[7, 2, 0, 1, 0], [0] * 5, [2, 0, 8, 0, 0], [0] * 5, [0] * 5]
    left, right = scores["subgroups"]["side"].values()
    assert (left["bias"], left["accuracy"], right["bias"], right["n"]) == (0.5, 0.7, -0.4, 10)
    left, right = SCORES.split([0.5] * 20, test, pooled=False)["subgroups"]["side"].values()
    assert (left["bias"], right["bias"], right["mae"]) == (0.5, -1.5, 1.5)


@pytest.mark.parametrize(
    ("subgroups", "stored"),
    [
        ({"x": "a" * 20 + "b" * 10}, {"x": ["a", "b"]}),
        ({"x": [str(n) for n in range(30)]}, {}),
        ({"x": "a" * 29 + " "}, {"x": ["a"]}),
        ({"x": "a" * 11 + "b" * 10 + "c" * 9}, {"x": ["a", "b"]}),
        ({"x": "a" * 21 + "b" * 9, "y": "ab" * 15}, {"x": ["a"], "y": ["a", "b"]}),
    ],
)
def test_every_subgroup_of_ten_images_is_stored_and_no_smaller_one(subgroups, stored):
    found = SCORES.split(range(30), samples(range(30), **subgroups), pooled=False)["subgroups"]
    assert {attribute: list(values) for attribute, values in found.items()} == stored


def test_small_folds_are_scored_only_together(tmp_path):
    faces = own_dataset(tmp_path / "faces", count=10, gender=lambda n: "fm"[n % 2])
    result = tiny(dataset="folder", data_dir=faces)
    assert all(set(s["metrics"].values()) == {None} and not s["subgroups"] for s in result.splits)
    table = result.predictions
    rated = [1 + int(name[:3]) * 7 % 41 / 10 for name in table["image"]]
    expected = stats.pearsonr(table["prediction"], rated).statistic
    assert result.metrics["pcc"] == {"mean": pytest.approx(expected, abs=1e-6), "std": None}
    assert result.validation["pcc"]["mean"] is None
    assert "fewer than 10 images" in str(result)
    (
        cli("verify", result.folder, "--data-dir", faces),
        cli("report", result.folder),
        cli("leaderboard"),
    )
    other = tiny(dataset="folder", data_dir=faces, head="constant")
    assert other.metrics["pcc"]["mean"] is None
    verdict = cli_json("compare", result.folder, other.folder, "--data-dir", faces)["verdict"]
    assert "fewer than 10 images" in verdict
    gap = result.metrics["mae"]["mean"] - other.metrics["mae"]["mean"]
    assert cli_json("compare", result.folder, other.folder, "--metric=mae")["difference"] == gap
    result.record["metrics"]["pcc"]["mean"] = 0.9
    (result.folder / "result.json").write_text(json.dumps(result.record))
    assert "given as 0.9" in cli("verify", result.folder, "--data-dir", faces, fails=True).stderr


def test_one_small_test_part_has_no_score(tmp_path):
    columns = {"class": lambda n: n % 3}
    options = {"dataset": "folder", "data_dir": own_dataset(tmp_path / "faces", **columns)}
    result = tiny(protocol="8:2", task="classification", **options)
    assert {spread["mean"] for spread in result.metrics.values()} == {None}
    assert "confusion" not in result.splits[0]
    cli("report", result.folder)
