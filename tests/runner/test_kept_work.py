"""No finished split, and no finished result, is lost or computed twice."""

import shutil
from pathlib import Path

import pytest

import guests
from fbpbench.results.read import read_result
from fbpbench.storage import files
from support import cli, picture, predictions, tiny


def interrupted_at(seed, **options):
    Path("stop").write_text(str(seed))
    with pytest.raises(KeyboardInterrupt):
        tiny(head="own", **options)
    Path("stop").unlink()


def edit(site, shift):
    guests.fitted_head(site, shift)
    site.restart()


def test_half_done_work_outlives_an_edit_and_goes_on_when_it_is_undone(site):
    edit(site, "0.0")
    interrupted_at(5)
    edit(site, "1.0")
    tiny(head="own")
    guests.fitted_seeds()
    edit(site, "0.0")
    resumed = tiny(head="own")
    assert guests.fitted_seeds() == [5]
    assert predictions(resumed) == predictions(tiny(head="own", out="unbroken"))


def test_a_result_stays_until_its_replacement_is_whole_and_comes_back_after_an_undo(site):
    edit(site, "0.0")
    first = tiny(head="own")
    before = predictions(first)
    edit(site, "1.0")
    interrupted_at(3)
    assert read_result(first.folder).record == first.record
    assert "unfinished" not in cli("leaderboard").stderr
    second = tiny(head="own")
    assert predictions(second) != before
    guests.fitted_seeds()
    for shift, result in (("0.0", first), ("1.0", second), ("0.0", first)):
        edit(site, shift)
        assert tiny(head="own").record == result.record
    assert guests.fitted_seeds() == []
    assert predictions(first) == before
    assert len(list(first.folder.glob("superseded/*/models"))) == 1
    picture(0).save("face.png")
    cli("predict", first.folder, "face.png")


def test_a_kill_at_any_step_of_the_swap_loses_neither_result(site, monkeypatch):
    options, records, rename = {"head": "own", "protocol": "8:2"}, {}, files.move
    for shift in ("0.0", "1.0"):
        edit(site, shift)
        records[shift] = tiny(**options).record
    guests.fitted_seeds()
    for allowed in range(10):
        turns = iter(range(allowed))

        def failing(path, target, turns=turns):
            if next(turns, None) is None:
                raise KeyboardInterrupt
            return rename(path, target)

        edit(site, "0.0")
        with monkeypatch.context() as patch:
            patch.setattr("fbpbench.results.folder.move", failing)
            with pytest.raises(KeyboardInterrupt):
                tiny(**options)
        for shift, record in records.items():
            edit(site, shift)
            assert tiny(**options).record == record
    assert guests.fitted_seeds() == []


def test_more_or_fewer_seeds_reuse_the_splits_that_exist(site):
    edit(site, "0.0")
    options = {"head": "own", "protocol": "8:2", "backbone": "dit"}
    three = tiny(seeds=3, **options)
    assert guests.fitted_seeds() == [1, 1001, 2001]
    five = tiny(seeds=5, **options)
    tiny(seeds=2, **options)
    assert guests.fitted_seeds() == [3001, 4001]
    shutil.rmtree(three.folder)
    picture(0).save("face.png")
    cli("predict", five.folder, "face.png")
    assert predictions(five) == predictions(tiny(seeds=5, out="at once", **options))
    guests.fitted_seeds()
    tiny(seeds=2, set={"backbone.grid": 1}, **options)
    assert guests.fitted_seeds() == [1, 1001]


def cut(path, count):
    path.write_bytes(path.read_bytes()[:-count])


@pytest.mark.parametrize(
    ("damage", "fitted_again"),
    [
        (lambda run: cut(run / "predictions.csv", 200), []),
        (lambda run: cut(run / "predictions.csv", 3), []),
        (lambda run: cut(run / "result.json", 50), []),
        (lambda run: (run / "models/seen.safetensors").unlink(), []),
        (lambda run: cut(run / "models/seed0-fold2.safetensors", 1), [2]),
        (lambda run: shutil.rmtree(run / "models"), [1, 2, 3, 4, 5]),
    ],
)
def test_a_result_with_a_lost_or_damaged_file_is_not_finished(damage, fitted_again, site):
    edit(site, "0.0")
    first = tiny(head="own")
    expected = predictions(first)
    guests.fitted_seeds()
    damage(first.folder)
    assert predictions(tiny(head="own")) == expected
    assert guests.fitted_seeds() == fitted_again
    assert len(list(first.folder.glob("models/*.safetensors"))) == 6
