"""`compare`."""

import layouts
from fbpbench.results.statistics.bootstrap import Bootstrap
from fbpbench.results.statistics.comparison import Comparison
from fbpbench.results.statistics.significance import Paired
from runs import on
from support import cli, cli_json, tiny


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


def test_another_copy_under_fbpbench_data_does_not_stop_the_comparison(tmp_path, monkeypatch):
    data = {"dataset": "mebeauty", "data_dir": layouts.mebeauty(tmp_path), "protocol": "official"}
    a, b = (tiny(head=head, **data).folder for head in ("ridge", "kernel"))
    monkeypatch.setenv("FBPBENCH_DATA", str(tmp_path))
    assert "Bootstrap over" in cli("compare", a, b).stdout
    layouts.write_list(data["data_dir"] / "scores/val_2022.txt", [(layouts.MEBEAUTY_NAMES[1], 2)])
    outcome = cli("compare", a, b)
    assert "Going on without the labels" in outcome.stderr
    assert "Neither is called better" in outcome.stdout


def test_where_two_tests_disagree_it_says_which_decides():
    a, b = tiny(), tiny(set={"backbone.size": 2})
    test = Paired("pcc", "fold", 5, 0.01, 3, 0.04, 0.12, (-0.01, 0.03))
    lines = str(Comparison(a, b, test, Bootstrap(2000, (0.001, 0.02), 0.3))).splitlines()
    assert lines[-2] == "A and B are not distinguished at the 5% level, by the corrected t-test."
    assert lines[-1].startswith("The plain t-test disagrees, but does not decide: it takes")
