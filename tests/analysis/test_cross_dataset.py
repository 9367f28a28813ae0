"""`evaluate`."""

import shutil
from pathlib import Path

import pytest

import fbpbench
import layouts
from fbpbench.api import UserError
from runs import EDGES, on, predicted
from support import TINY_DIT, as_flags, cli, cli_json, own_dataset, picture, tiny


def test_evaluate_removes_overlap_and_gives_errors_only_on_one_scale(faces, tmp_path):
    scale = {"dataset.score_range": "1,5"}
    run, other = on(faces, set=scale).folder, own_dataset(tmp_path / "other", count=60)
    picture(0, size=48).save(other / "000.png")  # a resized copy; 49 more are identical
    arguments = "evaluate", run, "--dataset=folder", "--data-dir", other
    record = cli_json(*arguments, "--set=dataset.score_range=1,5")
    assert (record["n_overlap"], record["n_test"]) == (50, 10)
    guesses = predicted(run, other)
    errors = [abs(float(guesses[f"{n:03}.png"]) - (1 + n * 7 % 41 / 10)) for n in range(50, 60)]
    assert record["averaged_models"]["mae"] == pytest.approx(sum(errors) / 10, abs=1e-5)
    assert (
        "none is left"
        in cli("evaluate", run, "--dataset=folder", "--data-dir", faces, fails=True).stderr
    )
    for name in ("mebeauty", "lsafbd"):
        arguments = (
            "evaluate",
            run,
            "--dataset",
            name,
            "--data-dir",
            getattr(layouts, name)(tmp_path),
        )
        assert list(cli_json(*arguments)["metrics"]) == ["pcc", "srcc"]
    assert "only correlations" in cli(*arguments).stdout


@pytest.mark.parametrize("way", ["corpus", "checkpoint", "auxiliary"])
def test_evaluate_leaves_out_what_the_run_trained_on_in_any_way(way, tmp_path):
    trained_on = own_dataset(tmp_path / "some", count=30)
    options = {"backbone": "dit", "set": {"backbone.corpus": trained_on}}
    if way == "checkpoint":
        cli(
            "dit",
            "pretrain",
            "--preset=demo",
            "--corpus",
            trained_on,
            "--out=dit",
            *as_flags(TINY_DIT),
        )
        options["set"] = {"backbone.checkpoint": "dit"}
    if way == "auxiliary":
        settings = {"source": "auxiliary", "auxiliary": "folder", "auxiliary_dir": trained_on}
        options = {"augmenter": "gan", "set": {f"augmenter.{k}": v for k, v in settings.items()}}
    result = tiny(protocol="8:2", **options)
    shutil.rmtree(trained_on)
    evaluation = fbpbench.evaluate(result, "folder", own_dataset(tmp_path / "more", count=50))
    assert (evaluation.n_overlap, evaluation.n_test) == (30, 20)


def test_evaluate_saves_a_result_and_a_page_sets_it_beside_the_runs_own_score(faces):
    run = on(faces)
    other = own_dataset(Path("other"), count=70, first_seed=30)
    evaluation = fbpbench.evaluate(run, "folder", other)
    saved, pcc = evaluation.saved, evaluation.averaged_models["pcc"]
    assert saved.n_images == evaluation.n_test == 50
    assert saved.metrics["pcc"]["mean"] == pytest.approx(pcc, abs=1e-5)
    assert saved.metrics["mae"]["mean"] is None
    low, high = saved.record["intervals"]["pcc"]
    assert low < pcc < high
    assert high - low == pytest.approx(2 * 1.96 * (1 - pcc**2) / 47**0.5, rel=0.3)  # Fisher's
    assert "trained on folder" in fbpbench.report(saved, other).read_text("utf-8")
    assert run.id in cli("predict", saved.folder, other, fails=True).stderr
    assert fbpbench.verify(saved, other).n_predictions == 50
    fbpbench.write_leaderboards()
    page = Path("results/cross-dataset.md").read_text("utf-8").replace("\\", "")
    assert f"{pcc:.3f} [{low:.3f}, {high:.3f}]" in page
    assert f"{run.metrics[run.primary]['mean']:.3f} [" in page
    saved.record["intervals"]["pcc"][0] += 0.01
    with pytest.raises(UserError, match="intervals pcc 1 is given as"):
        fbpbench.verify(saved, other)


def test_classes_are_scored_as_classes_where_they_agree_and_else_as_numbers(faces):
    run, other = on(faces, task="classification", set=EDGES), own_dataset(Path("other"), 70)
    same = fbpbench.evaluate(run, "folder", other, set=EDGES)
    assert same.saved.metrics["accuracy"]["mean"] == same.averaged_models["accuracy"]
    unlike = fbpbench.evaluate(run, "folder", other, set={"dataset.class_edges": "3"})
    assert unlike.saved.metrics["srcc"]["mean"] == unlike.averaged_models["srcc"]
    for evaluation in (same, unlike):
        assert fbpbench.verify(evaluation.saved, other).n_predictions == 20
