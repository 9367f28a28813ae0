"""`--train-fraction`, and the learning curves that it gives."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

import fbpbench
from fbpbench.data.splits.deal import share
from runs import on
from support import cli


def test_shares_are_nested_stratified_and_keep_a_person_whole():
    strata = {str(n): int(n >= 160) for n in range(200)}
    groups = {name: str(int(name) // 2) for name in strata}
    small, large = (share(strata, groups, fraction, 0) for fraction in (0.1, 0.5))
    assert small < large
    assert [(len(ids), sum(map(strata.get, ids))) for ids in (small, large)] == [(20, 4), (100, 20)]
    assert len(set(map(groups.get, small))) == 10


def test_a_share_trains_on_less_tests_on_the_same_and_makes_a_curve(faces):
    whole, half = on(faces, name="<i>x"), on(faces, train_fraction=0.5, name="<i>x")
    assert "train_fraction" not in whole.config
    assert on(faces, train_fraction=1).id == whole.id != half.id
    assert [(s["n_train"], s["n_test"]) for s in half.splits] == [(20, 10)] * 5
    assert (half.table, half.n_images) == (whole.table, 50)
    assert half.predictions["image"].equals(whole.predictions["image"])
    assert "train_fraction=0.5" in str(half)
    assert fbpbench.verify(half, faces).n_predictions == 50
    fbpbench.write_leaderboards()
    (page,), (plot,) = Path("results").glob("folder*.md"), Path("results").glob("*curves.svg")
    header, _, row = page.read_text("utf-8").split("## Learning curves\n\n")[1].splitlines()[:3]
    assert [c.strip() for c in header.split("|")[3:5]] == ["50% (20 images)", "100% (40 images)"]
    shown = [float(cell.split("±")[0]) for cell in row.split("|")[3:5]]
    assert shown == [round(run.metrics["pcc"]["mean"], 4) for run in (half, whole)]
    svg = ElementTree.parse(plot).getroot()
    assert len(svg.findall(".//{*}circle")) == 2
    assert "<i>x" in "".join(svg.itertext())


@pytest.mark.parametrize(("value", "message"), [(25, "at most 1"), (0.05, "with 2 training")])
def test_a_share_that_cannot_work_is_refused(value, message, faces):
    data = "--dataset=folder", f"--data-dir={faces}"
    assert message in cli("run", *data, f"--train-fraction={value}", fails=True).stderr
