"""`run --final` adds a model of all the data, and changes nothing else."""

import pytest
import torch

import fbpbench
from fbpbench.api import UserError
from fbpbench.training.finetune import Finetuned
from fbpbench.training.model_files import FINAL
from fbpbench_heads.ridge import Ridge
from networks import small_network
from support import cli, picture, tiny

PHOTO = picture(900)


def score(result, **chosen):
    return fbpbench.predict(result, PHOTO, **chosen)["prediction"][0]


def test_a_finished_run_gets_only_the_final_model_which_is_then_preferred(monkeypatch):
    plain, sizes, fit = tiny(), [], Ridge.fit
    record, of_folds = (plain.folder / "result.json").read_bytes(), score(plain)
    other = {"dataset": "demo", "set": {"dataset.n_samples": 80}}
    elsewhere = fbpbench.evaluate(plain, **other).averaged_models
    monkeypatch.setattr("fbpbench.runner.execute.full_stamp", lambda _: plain.record["stamp"])

    def counting(self, features, *others):
        sizes.append(len(features))
        return fit(self, features, *others)

    monkeypatch.setattr(Ridge, "fit", counting)
    for _ in range(2):
        result = tiny(final=True)
    assert sizes[1:] == [60]  # the first fit leaves the validation images out
    assert (result.folder / "result.json").read_bytes() == record
    assert score(result) != of_folds == score(result, seed=0)
    model = result.model()
    assert float(model(model.preprocess(PHOTO)[None])) == pytest.approx(score(result), abs=1e-4)
    assert fbpbench.evaluate(result, **other).averaged_models == elsewhere

    of_final = score(result)
    (result.folder / FINAL).write_bytes(b"damaged")
    assert score(tiny(final=True)) == of_final
    assert not (result.folder / "superseded").exists()


def test_a_network_that_stops_early_is_refitted_to_every_image(monkeypatch):
    learnt, fit = [], Finetuned.fit

    def watching(*arguments):
        learnt.append(trained := fit(*arguments))
        return trained

    monkeypatch.setattr(Finetuned, "fit", watching)
    options = {"backbone": small_network(), "tune": "full", "head": "linear", "protocol": "8:2"}
    result = tiny(final=True, set={"train.patience": 1}, **options)
    assert torch.equal(learnt[-1].rows, torch.arange(60))
    assert not (result.folder / "unfinished").exists()


def test_the_command_plans_and_fits_it_and_refuses_a_part_of_the_data():
    run = ["run", "--backbone=pixels", "--head=ridge", "--set=dataset.n_samples=60", "--final"]
    assert cli(*run, "--dry-run").stdout.split()[-4:] == ["60", "train", "to", "do"]
    cli(*run)
    assert cli(*run, "--dry-run").stdout.split()[-3:] == ["60", "train", "finished"]
    with pytest.raises(UserError, match="leave out --train-fraction"):
        tiny(final=True, train_fraction=0.5)
