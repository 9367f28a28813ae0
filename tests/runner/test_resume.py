"""Interruptions, runs side by side, and full disks."""

import errno
from pathlib import Path

import pytest
import torch

from fbpbench.api import UserError
from fbpbench.results.read import find_results, read_result
from fbpbench.training.loop.learner import Learner
from fbpbench_dit.pretraining import Denoising
from fbpbench_gan.training import Adversarial
from support import (
    TINY_DIT,
    TINY_GAN,
    as_flags,
    cli,
    interrupt_third_step,
    launch,
    predictions,
    tiny,
    wait_for,
)

METHOD = {"backbone": "dit", "augmenter": "omega", "head": "mlp", "protocol": "8:2"}


@pytest.mark.parametrize("trainer", [Denoising, Adversarial, Learner])
def test_an_interrupted_training_ends_as_an_unbroken_one(trainer, cold, monkeypatch):
    method = METHOD | {"tune": "full", "set": {"train.epochs": 3}}
    cold()
    unbroken = tiny(out="unbroken", **method)
    cold()
    taken = interrupt_third_step(trainer, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        tiny(**method)
    with pytest.raises(UserError, match="unfinished"):
        read_result(Path("results", unbroken.id))
    resumed = tiny(**method)
    assert taken[:4] == [0, 1, 2, 2]
    assert resumed.validation == unbroken.validation
    assert predictions(resumed) == predictions(unbroken)
    assert resumed.splits[0]["curve"] == unbroken.splits[0]["curve"]


def test_a_killed_run_keeps_its_finished_splits(cold):
    cold()
    settings = TINY_DIT | {"dataset.n_samples": 60, "backbone.steps": 40}
    process = launch("run", "--head=ridge", "--device=cpu", *as_flags(settings))
    wait_for(lambda: list(Path().glob("results/*/unfinished/*/models/seed0-fold1.*")), process)
    process.kill()
    process.communicate()
    (model,) = Path().glob("results/*/unfinished/*/models/seed0-fold1.safetensors")
    written = model.stat().st_mtime_ns
    assert not list(Path().glob("results/*/result.json"))
    assert "unfinished" in cli("leaderboard", fails=True).stderr

    resumed = tiny(backbone="dit", set=settings)
    assert (resumed.folder / "models" / model.name).stat().st_mtime_ns == written
    cold()
    assert predictions(resumed) == predictions(tiny(backbone="dit", set=settings, out="unbroken"))


def test_two_runs_at_once_share_one_cache_and_one_training(cold):
    cache = cold()
    settings = TINY_DIT | TINY_GAN | {"dataset.n_samples": 60, "train.epochs": 2}
    flags = [
        "--augmenter=omega",
        "--no-twin",
        "--protocol=8:2",
        "--seeds=1",
        "--device=cpu",
        *as_flags(settings),
    ]
    processes = [launch("run", "--out", out, *flags) for out in "ab"]
    for process in processes:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    a, b = (find_results([Path(out)])[0][0] for out in "ab")
    assert len(list(cache.glob("*/models/*/model.safetensors"))) == 2
    assert a.splits[0]["pretraining"] == b.splits[0]["pretraining"]
    cold()
    assert predictions(a) == predictions(b) == predictions(tiny(**METHOD))


def test_a_disk_that_fills_at_any_write_gives_a_message_and_loses_nothing(cold, monkeypatch):
    cold()
    expected, write = predictions(tiny(protocol="8:2", out="roomy")), Path.write_bytes
    flags = ["run", "--backbone=pixels", "--head=ridge", "--protocol=8:2", "--seeds=1"]
    writes, full_at = [], None

    def filling(path, content):
        writes.append(path)
        if full_at is not None and len(writes) > full_at:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    cold()
    tiny(protocol="8:2", out="counted")
    for room in range(len(writes)):
        cold()
        writes, full_at = [], room
        outcome = cli(*flags, "--set=dataset.n_samples=60", f"--out=out{room}", fails=True)
        assert "No space left on device" in outcome.stderr
        assert not list(Path().glob(f"out{room}/*/result.json"))
        full_at = None
        assert predictions(tiny(protocol="8:2", out=f"out{room}")) == expected


def test_splits_side_by_side_give_the_predictions_of_a_serial_run(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(2 * torch.get_num_threads()))
    options = {"head": "linear", "tune": "full", "augmenter": "mixup"}
    together = tiny(jobs=2, out="together", **options)
    assert predictions(together) == predictions(tiny(**options))
    assert together.cost["stages"]["Fitting"] > 0
    with pytest.raises(UserError, match="cannot see your Python objects"):
        tiny(jobs=2, backbone=torch.nn.Flatten())
