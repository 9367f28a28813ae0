"""A run ends with its test, and knows what it costs."""

import json
import time
from pathlib import Path

import pytest

import fbpbench
import guests
from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.storage import costs
from portraits import portrait_dataset
from support import cli, cli_json, tiny

REPEATS = {"augmenter": "omega", "set": {"augmenter.source": "resample"}}
FLAGS = "run", "--backbone=pixels", "--set=dataset.n_samples=60", "--augmenter=omega"
FLAGS += ("--set=augmenter.source=resample",)


def test_a_frozen_run_ends_with_the_test_that_the_leaderboard_has():
    result = tiny(twin=True, name="mine", **REPEATS)
    (comparison,) = result.comparisons
    assert comparison.b.record == tiny().record
    row = fbpbench.table().set_index("run").loc[result.id]
    assert row["twin_p_corrected"] == pytest.approx(comparison.test.p_corrected, abs=1e-6)
    ending = str(result).splitlines()[-3:]
    assert ending[0] == f"Against its twin without the augmenter ({comparison.b.id}):"
    assert f"corrected p {comparison.test.p_corrected:.4f}" in ending[1]
    assert "95% interval" in ending[1]


def test_json_keeps_its_form_and_no_twin_runs_no_twin():
    assert "Against" not in cli(*FLAGS, "--head=ridge", "--no-twin").output
    (only,) = Path("results").iterdir()
    assert cli_json(*FLAGS, "--head=ridge") == json.loads((only / "result.json").read_text())
    assert len(list(Path("results").iterdir())) == 2


def test_a_network_trained_whole_names_its_twins_command_and_then_uses_it():
    flags = *FLAGS, "--head=linear", "--tune=full", "--set=train.epochs=1", "--protocol=8:2"
    first = cli(*flags, "--seeds=2")
    assert "Against" not in first.stdout
    command = first.stderr.partition("run the twin too: fbpbench ")[2].splitlines()[0]
    cli(*command.split())
    assert "bootstrap p" in cli(*flags, "--seeds=2").stdout.splitlines()[-2]


def test_against_any_run_that_can_be_compared():
    weak = tiny(backbone="pixels", set={"backbone.size": 1})
    assert str(tiny(against=weak.folder)).endswith("This run is better, at the 5% level.")
    with pytest.raises(UserError, match="cannot be compared"):
        tiny(against=weak, protocol="8:2", out="never")
    assert not Path("never").exists()


def test_a_sweep_adds_each_missing_twin_once():
    Path("grid.toml").write_text(
        'backbone = "pixels"\nhead = "ridge"\naugmenter = ["gan", "omega"]\nname = "mine"\n'
        '[set]\n"dataset.n_samples" = 60\n"augmenter.source" = "resample"'
    )
    cli("sweep", "grid.toml", "--no-twin")
    assert len(fbpbench.table()) == 2
    cli("sweep", "grid.toml")
    table = fbpbench.table()
    assert (len(table), table["twin_p_corrected"].notna().sum()) == (3, 2)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only where a plugin adds to this list."""
    passed = []
    monkeypatch.setattr(costs, "time", type("Clock", (), {"monotonic": lambda: sum(passed)}))
    monkeypatch.setattr("fbpbench.imports.seconds", 0)
    monkeypatch.setattr(time, "passed", passed, raising=False)
    return passed


def test_the_cost_is_that_of_an_empty_cache_whatever_was_cached_or_resumed(site, clock, cold):
    guests.backbone(site, forward="time.passed.append(len(x) // 32) or x.flatten(1)")
    guests.fitted_head(site, "((seed and time.passed.append(10)) or 0)")
    cold()
    expected = {"Extracting features": 2, "Fitting": 100}
    assert tiny(backbone="net", head="own").cost["stages"] == expected
    Path("stop").write_text("4")
    with pytest.raises(KeyboardInterrupt):
        tiny(backbone="net", head="own", out="warm")
    Path("stop").unlink()
    clock.clear()
    cost = tiny(backbone="net", head="own", out="warm").cost
    assert (sum(clock), cost["seconds"], cost["stages"]) == (40, 102, expected)


def test_a_dry_run_looks_for_no_face(tmp_path, cold, monkeypatch):
    cold()
    # As for a dataset that lists its copies and the place of its faces.
    monkeypatch.setattr("fbpbench.data.load.copied_faces", lambda *given: [])
    monkeypatch.setattr("fbpbench.data.faces.survey._with_faces", lambda *given: None)
    monkeypatch.setattr("fbpbench.data.load.usual_place", lambda *given: None)
    data = portrait_dataset(tmp_path / "faces", 20)
    flags = "run", "--dataset=folder", "--data-dir", data, "--backbone=pixels", "--faces=aligned"

    def planned():
        plan = cli_json(*flags, "--head=ridge", "--dry-run")
        return plan["id"], {stage["stage"]: stage["status"] for stage in plan["stages"]}

    with monkeypatch.context() as patch:
        patch.delattr("fbpbench.data.faces.detection.mtcnn")
        run_id, stages = planned()
    assert stages["find and align faces"] == "to do"
    assert cli_json(*flags, "--head=ridge")["id"] == run_id
    assert set(planned()[1].values()) == {"checked", "cached", "finished"}


def test_the_time_left_leaves_out_a_slow_first_step(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress._bars, "get_time", lambda: now[0])
    monkeypatch.setattr(progress, "LOG_SECONDS", -1)
    with progress.bar("Models", 5) as advance:
        for seconds in (75, 1):
            now[0] += seconds
            advance(1)
    assert capsys.readouterr().err.splitlines() == ["Models: 1/5", "Models: 2/5, 0:00:03 left"]
