import csv
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import fbpbench
from fbpbench.leaderboard.write import regenerate
from records import written
from support import ROOT, cli


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Two made-up runs in place of the project's."""
    runs = [
        written("clip", [0.90, 0.92, 0.91, 0.93, 0.89], set={"backbone.size": 1}),
        written("vit", [0.80, 0.83, 0.81, 0.82, 0.80], set={"backbone.size": 2}),
    ]
    folder = Path("results").rename("shipped").resolve()
    for module in ("results.read", "leaderboard.write"):
        monkeypatch.setattr(f"fbpbench.{module}.reference_folder", lambda: folder)
    return runs


def page():
    return next(Path("results").glob("scut*.md")).read_text("utf-8")


def test_reference_rows_stand_beside_the_users_and_are_marked(project):
    assert (
        "no folder typo" in cli("leaderboard", "--reference", "--results=typo", fails=True).stderr
    )
    cli("leaderboard", "--reference")
    assert "| CLIP + ridge (reference) " in page()

    written("dit", [0.5, 0.6, 0.5, 0.6, 0.5])
    cli("leaderboard", "--reference", "--baseline", f"reference:{project[1].id[-8:]}")
    assert "#3 DiT + ridge  " in page()
    assert "#2 (baseline)" in page()
    before = page()
    regenerate([Path("results")], Path("results"), baselines=None)  # as a sweep does
    assert page() == before

    cli("leaderboard")
    assert "CLIP" not in page()


def test_the_users_own_result_of_a_reference_run_takes_its_place(project):
    written("clip", [0.7] * 5, set={"backbone.size": 1})
    assert project[0].id in cli("leaderboard", "--reference").stderr
    assert "0.7000" in page()
    assert "CLIP + ridge (reference)" not in page()


def test_a_run_stands_in_a_table_beside_its_own_reference(project):
    own = written("clip", [0.70, 0.71, 0.72, 0.70, 0.69], set={"backbone.size": 1})
    theirs = f"reference:{own.id[-8:]}"
    for runs in ((own.folder, theirs), (own, fbpbench.load(theirs))):
        text = fbpbench.table(runs, runs[1], format="csv", differences=True)
        rows = [(row["method"], row["difference"]) for row in csv.DictReader(text.splitlines())]
        assert rows == [("CLIP + ridge", "-0.206"), ("CLIP + ridge (reference)", "")]
        assert fbpbench.table(runs, runs[0])["baseline_difference"][0] == 0.206


def test_a_reference_run_is_named_by_its_id_or_the_end_of_it(project):
    test = fbpbench.compare(f"reference:{project[0].id}", f"reference:{project[1].id[-8:]}")
    assert test.difference == pytest.approx(0.098)
    for name in ("reference:", "reference:*", "reference:12345678"):
        assert "not one of the project's runs" in cli("compare", name, name, fails=True).stderr


def test_the_wheel_has_the_results_but_no_report_and_no_model(tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(ROOT / "fbpbench", clone / "fbpbench", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    runs = sorted(ROOT.glob("leaderboards/results/scut-fbp5500_pixels_none_*_reg_5fold_*"))[-2:]
    for run in runs:
        copy = shutil.copytree(run, clone / run.relative_to(ROOT))
        (copy / "models").mkdir(exist_ok=True)
        (copy / "models" / "seen.safetensors").touch()
        (copy / "report.html").touch()
    (wheel,) = WheelBuilder(str(clone)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site)
    shipped = [path.name for path in site.glob("fbpbench/results/shipped/*/*")]
    assert sorted(shipped) == 2 * ["predictions.csv"] + 2 * ["result.json"]

    code = "import sys, fbpbench; print(*(fbpbench.load(run).folder for run in sys.argv[1:]))"
    command = [sys.executable, "-c", code, *(f"reference:{run.name[-8:]}" for run in runs)]
    found = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(site)}, text=True)
    assert found.count(str(site.resolve())) == 2
