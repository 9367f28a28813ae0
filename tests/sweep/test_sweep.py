"""Sweeps, in real processes and on a real Dask cluster on 127.0.0.1."""

import _thread
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import layouts
from fbpbench.results.read import find_results
from fbpbench.runner import workers
from fbpbench.runner.workers import Processes
from fbpbench.sweep import cells
from fbpbench.sweep.cluster import free_gpu
from fbpbench.sweep.grid import options_of, read_grid
from support import ROOT, cli, launch, picture, pictures, wait_for

# A head that logs each fit, and on request fails, crashes, or waits to be killed.
HEAD = """
    @dataclass(frozen=True)
    class Plugin(api.FittedHead):
        act: str = "a"

        def fit(self, features, labels, inner, seed):
            if seed == 0:  # a replay, which only checks that the head still behaves as it did
                return api.Fit({{"mean": labels.scores.mean()}})
            home = pathlib.Path({home!r})
            with (home / "fits.log").open("a") as log:
                log.write(f"{{self.act}} {{torch.get_num_threads()}}\\n")
            if self.act == "fail":
                raise ValueError("as asked")
            if self.act == "crash":
                os._exit(1)
            if self.act == "wait" and not (home / "waiting").exists():
                (home / "pid").write_text(str(os.getpid()))
                (home / "pid").rename(home / "waiting")
                time.sleep(300)
            return api.Fit({{"mean": labels.scores.mean()}})

        def predict(self, fit, features):
            return fit.arrays["mean"] + features[:, 0] / len(self.act)
"""
GRID = """
backbone = "pixels"
head = "acting"
protocol = "8:2"
seeds = 1
[set]
dataset.n_samples = 40
head.act = {acts}
"""


@pytest.fixture
def grid(site, tmp_path):
    site.plugin("head", "acting", HEAD.format(home=str(tmp_path)))

    def write(*acts):
        Path("grid.toml").write_text(GRID.format(acts=list(acts)))
        return "grid.toml"

    return write


def fits():
    """Each finished cell fits twice: once to validate, and once on the whole training part."""
    return [line.split()[0] for line in Path("fits.log").read_text().splitlines()]


def metrics(folder):
    return {result.id: result.metrics for result in find_results([Path(folder)])[0]}


def test_it_goes_on_past_a_failure_and_a_crash(grid):
    outcome = cli("sweep", grid("a", "fail", "crash", "bb"), fails=True)
    assert [line.split()[0] for line in outcome.stdout.splitlines()[2:6]] == [
        "done",
        "done",
        "failed",
        "failed",
    ]
    assert "The head 'acting' failed: ValueError: as asked" in outcome.stderr
    assert "2 of the 4 cells failed" in outcome.stderr
    assert "pixels + acting" in outcome.stdout
    assert Path("results/README.md").exists()


def test_a_sweep_keeps_the_baseline_that_a_page_had(grid):
    cli("sweep", grid("a"))
    cli("leaderboard", "--baseline", next(Path("results").glob("*/")))
    cli("sweep", grid("a", "bb"))
    assert "(baseline)" in next(Path("results").glob("demo*.md")).read_text("utf-8")


def test_every_cell_is_checked_before_any_starts(grid):
    Path(grid("a")).write_text(
        GRID.format(acts=["a"]).replace('"pixels"', '["pixels", "pixles", 3]')
    )
    outcome = cli("sweep", "grid.toml", fails=True)
    assert "Did you mean 'pixels'" in outcome.stderr
    assert "backbone must be text" in outcome.stderr
    assert not Path("results").exists()


def test_a_killed_sweep_loses_no_cell_and_repeats_none(grid):
    process = launch("sweep", grid("a", "bb", "wait", "ccc"))
    wait_for(Path("waiting").exists, process)
    process.kill()
    process.communicate(timeout=60)  # returns only when the worker has closed the pipe too
    assert len(metrics("results")) == 2
    statuses = [line.split()[0] for line in cli("sweep", "grid.toml").stdout.splitlines()[2:6]]
    assert statuses == ["skipped", "skipped", "done", "done"]
    assert fits() == ["a", "a", "bb", "bb", "wait", "wait", "wait", "ccc", "ccc"]


def slow_cell(options, finished):
    time.sleep(60)
    finished.touch()


def test_ctrl_c_stops_a_sweep_where_no_signal_ends_a_wait(tmp_path, request):
    """As on Windows, `interrupt_main` sets a flag that Python sees only once a wait is over."""
    # Tests that a shell starts in the background would ignore Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    finished = tmp_path / "finished"
    with closing(Processes(1)) as workers:
        threading.Timer(1, _thread.interrupt_main).start()
        with pytest.raises(KeyboardInterrupt):
            next(workers.map(slow_cell, [({"device": "cpu"}, finished)]))
    assert not finished.exists()


def test_jobs_share_the_threads_and_the_training(grid, site, cold, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    monkeypatch.setenv(
        "MKL_DYNAMIC", "false"
    )  # or torch takes no more threads than there are cores
    cache = cold()
    source = f"""
        class Slow(api.Trainer):
            parts, product = {{}}, nn.Flatten()
            def step(self, index):
                if index:  # a replay takes only the first step
                    with open({str(tmp_path / "trainings.log")!r}, "a") as log:
                        log.write("once")
                    time.sleep(1)
                return {{}}

        @dataclass(frozen=True)
        class Plugin(api.Backbone):
            def build(self):
                return api.Encoder(nn.Flatten(), api.Preprocess(4), "nothing")
            def pretraining(self, images, context):
                return api.Job("model", 1, {{}}, images, 2, 0, lambda context: Slow())
    """
    site.plugin("backbone", "slow", source)
    Path(grid("a")).write_text(GRID.format(acts=["a", "bb", "ccc"]).replace("pixels", "slow"))
    cli("sweep", "grid.toml", "--jobs=2")
    assert len(metrics("results")) == 3
    assert Path("trainings.log").read_text() == "once"
    assert len(list(cache.glob("*/features/*/*/rows-*.bin"))) == 1
    threads = {int(line.split()[1]) for line in Path("fits.log").read_text().splitlines()}
    assert threads == {2}


def test_dask_gives_the_metrics_of_a_serial_sweep_though_a_worker_is_killed(grid, tmp_path):
    grid("a", "wait", "bb", "ccc")
    with Path("grid.toml").open("a") as file:
        file.write(
            '[[row]]\nbackbone = "dit"\nhead = "acting"\nset = {head.act = "a", backbone.steps = 3}'
        )
    with ExitStack() as stack:

        def dask(role, *arguments):
            home = tmp_path / f"{role}-{len(list(tmp_path.iterdir()))}"  # nothing is shared
            home.mkdir()
            command = [sys.executable, "-m", "dask", role, "--host=127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address=127.0.0.1:0", f"--scheduler-file={tmp_path}/dask.json"]
            env = os.environ | {"FBPBENCH_CACHE": str(home)}
            stack.callback(
                stack.enter_context(
                    subprocess.Popen([*command, *arguments], cwd=home, env=env)
                ).kill
            )

        dask("scheduler", "--port=0")
        wait_for(lambda: Path("dask.json").exists() and "address" in Path("dask.json").read_text())
        for _ in range(2):
            dask("worker", "--no-nanny", f"--nthreads={torch.get_num_threads()}")
        address = json.loads(Path("dask.json").read_text())["address"]
        process = launch("sweep", "grid.toml", "--scheduler", address)
        stack.callback(process.kill)
        wait_for(Path("waiting").exists, process)
        os.kill(int(Path("waiting").read_text()), signal.SIGKILL)
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        assert cli("sweep", "grid.toml", "--scheduler", address).stdout.count("skipped") == 5

    cli("sweep", "grid.toml", "--out=serial")
    assert len(metrics("serial")) == 5
    assert metrics("results") == metrics("serial")
    picture(0).save("face.png")
    cli("predict", next(Path("results").glob("demo_dit*")), "face.png")


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: SimpleNamespace(uuid=n))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def test_cells_are_spread_over_gpus(two_gpus):
    devices = [workers._on_own_gpu(slot, dict, {})["device"] for slot in range(3)]
    assert devices == ["cuda:0", "cuda:1", "cuda:0"]
    assert workers._on_own_gpu(1, dict, {"device": "cpu"})["device"] == "cpu"
    with free_gpu("auto") as first, free_gpu("auto") as second:
        assert (first, second) == ("cuda:0", "cuda:1")
    with free_gpu("auto") as again:
        assert again == "cuda:0"


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("leaderboards/sweeps/*.toml")), ids=lambda p: p.name
)
def test_the_projects_sweeps_pass_a_dry_run(path, tmp_path, monkeypatch):
    layouts.with_landmarks(layouts.scut(tmp_path)), layouts.lsafbd(tmp_path), layouts.omi(tmp_path)
    layouts.mebeauty_workbook(layouts.mebeauty(tmp_path))
    pictures(tmp_path / "FFHQ", ["0.png"], 900)
    monkeypatch.setenv("FBPBENCH_DATA", str(tmp_path))
    monkeypatch.setattr("fbpbench_gan.upscaling._waifu2x", lambda: None)  # an optional extra
    monkeypatch.setattr("fbpbench_gan.plans.MAX_EP", 100)  # the listed counts are for 4,400 images
    for cell in read_grid(path).cells:
        outcome = cells.check(options_of(cell), listing=True)
        assert outcome.error is None
        assert outcome.stages


def test_closing_ends_the_workers_and_spares_the_callers_own_processes():
    own = multiprocessing.get_context("spawn").Process(target=time.sleep, args=(60,))
    own.start()
    try:
        with closing(Processes(1)) as workers:
            workers._pool(0).submit(time.sleep, 60)
            (worker,) = set(multiprocessing.active_children()) - {own}
        own.join(0.1)
        assert (own.is_alive(), worker.is_alive()) == (True, False)
    finally:
        own.kill()
        own.join()
