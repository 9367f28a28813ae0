"""`tune`."""

import json
from pathlib import Path

import pytest

import fbpbench
from fbpbench.api import UserError
from fbpbench.runner.workers import ThisProcess
from fbpbench.sweep.coordinator import Sweep
from fbpbench.sweep.grid import read_grid
from fbpbench.sweep.tuning import _merged_options
from runs import on
from support import cli, own_dataset, tiny

TOP = (
    'dataset = "folder"\ndata_dir = "faces"\nbackbone = "pixels"\nhead = "ridge"\npreset = "demo"\n'
)


def grid(text):
    Path("grid.toml").write_text(TOP + text)
    return "grid.toml"


def test_each_fold_takes_the_cell_that_validates_best_and_no_other_test_score_is_kept():
    faces, sizes = own_dataset(Path("faces"), 100), (1, 2, 3)
    outcome = cli("tune", grid(f"set.backbone.size = {list(sizes)}"), "--out=tuned", "--json")
    (folder,) = Path("tuned").iterdir()
    tuned = fbpbench.load(folder)
    assert tuned.record == json.loads(outcome.stdout)
    cells = [on(faces, set={"backbone.size": size}) for size in sizes]
    kept = outcome.output + str(tuned) + fbpbench.report(tuned).read_text("utf-8")
    winners = []
    for number, split in enumerate(tuned.splits):
        *losers, best = sorted(cells, key=lambda cell: cell.splits[number]["validation"]["pcc"])
        assert split["metrics"] == best.splits[number]["metrics"]
        assert not any(str(cell.splits[number]["metrics"]["pcc"]) in kept for cell in losers)
        winners.append(best)
    assert len({cell.id for cell in winners}) > 1
    by_test = [max(cell.splits[n]["metrics"]["pcc"] for cell in cells) for n in range(5)]
    assert by_test != [split["metrics"]["pcc"] for split in tuned.splits]
    assert "also chose the cell" in str(tuned)

    image = faces / "000.png"
    each = [
        fbpbench.predict(run, image, fold)["prediction"][0] for fold, run in enumerate(winners, 1)
    ]
    assert fbpbench.predict(tuned, image)["prediction"][0] == pytest.approx(sum(each) / 5)
    assert fbpbench.verify(tuned, faces).n_predictions == 100
    next(cell for cell in tuned.sources if 1 not in cell["folds"])["validation"][0] = 1.0
    with pytest.raises(UserError, match="fold 1 did not take"):
        fbpbench.verify(tuned, faces)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "one cell"),
        ('protocol = ["5fold", "8:2"]', "must share"),
        ("train_fraction = [0.5, 1]", "must share"),
    ],
)
def test_cells_that_are_no_rivals_are_refused_before_any_work(text, message, faces):
    assert message in cli("tune", grid(text), fails=True).stderr
    assert not Path("results").exists()


def test_a_rerun_fits_the_cells_again_from_the_data_that_it_is_given(capfd):
    faces = own_dataset(Path("faces"), 100)
    result = fbpbench.tune(grid("set.backbone.size = [1, 2]"))
    assert capfd.readouterr().err.count("Columns: ") == 1
    again = fbpbench.rerun(result, faces.rename("moved"))
    assert max(again.moves) == 0
    assert capfd.readouterr().err.count("] done: ") == 2


def test_a_sweep_lists_the_best_validation_score_first():
    own_dataset(Path("faces"), 100)
    sweep = Sweep(
        read_grid(Path(grid("set.backbone.size = [1, 2, 3]"))), Path("all"), ThisProcess()
    )
    header, _, *rows, _ = sweep.summary(sweep.run()).splitlines()
    assert header.split() == ["status", "validation", "test", "cell"]
    scores = sorted(fbpbench.table("all")["validation_pcc"], reverse=True)
    assert [float(row.split()[2]) for row in rows] == pytest.approx(scores, abs=1e-4)


def test_with_too_few_validation_images_for_a_correlation_the_error_decides():
    cells = 'backbone = "pixels"\nhead = ["constant", "ridge"]\nset.dataset.n_samples = 60'
    Path("small.toml").write_text(cells)
    tuned = fbpbench.tune("small.toml")
    assert tuned.validation["pcc"]["mean"] is None
    rivals = zip(tiny(head="constant").splits, tiny(head="ridge").splits, strict=True)
    lowest = [min(split["validation"]["rmse"] for split in pair) for pair in rivals]
    assert [split["validation"]["rmse"] for split in tuned.splits] == pytest.approx(lowest, 1e-4)
    assert "pixels + ridge" in str(tuned)


@pytest.mark.parametrize(("length", "name"), [(1, "a or b"), (120, "2 backbones")])
def test_long_joins_do_not_make_a_name_that_no_folder_can_have(length, name):
    cells = [{"name": letter * length} for letter in "ab"]
    assert _merged_options("backbone", cells)["name"] == name
