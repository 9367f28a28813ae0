"""`evaluate`."""

import shutil

import pytest

import fbpbench
import layouts
from runs import on, predicted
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
