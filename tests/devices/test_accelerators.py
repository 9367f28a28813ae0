"""Choosing a device, and running on one."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import fbpbench
from fbpbench.api import UserError
from fbpbench.hardware import Hardware, joining, layout_on
from support import cli, picture, tiny

# conftest.py hides the GPUs from the other tests, but only after this module is imported.
ENVIRONMENT = dict(os.environ)
_HAS_GPU = (
    "import torch; exit(not (torch.cuda.is_available() or torch.backends.mps.is_available()))"
)


@pytest.mark.parametrize("device", ["pretend", "real"])
def test_the_scenarios(device):
    if device == "real" and subprocess.call([sys.executable, "-c", _HAS_GPU], env=ENVIRONMENT):
        pytest.skip("this machine has no GPU")
    if not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch is too old for the pretend device")
    command = sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("scenarios.py")
    ran = subprocess.run(command, env=ENVIRONMENT | {"TEST_DEVICE": device}, capture_output=True)
    assert ran.returncode == 0, ran.stdout.decode()


@pytest.fixture
def card(monkeypatch):
    def install(capability):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        for name, value in {
            "is_available": True,
            "device_count": 1,
            "get_device_capability": capability,
            "get_device_name": "Tesla P100",
            "get_arch_list": ["sm_75", "sm_90", "sm_120", "compute_120"],
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)

    return install


@pytest.mark.parametrize(("capability", "precision"), [((7, 5), "fp16"), ((12, 0), "bf16")])
def test_a_card_gets_its_own_precision(capability, precision, card):
    card(capability)
    assert Hardware.choose("auto", "auto") == Hardware(torch.device("cuda:0"), precision)


def test_float32_on_a_card_is_not_rounded_to_tf32(card, monkeypatch):
    card((9, 0))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    Hardware.choose("auto", "fp32")
    assert not torch.backends.cudnn.allow_tf32


def test_a_card_that_torch_has_no_code_for_is_named(card, capsys):
    card((6, 0))
    assert Hardware.choose("auto", "auto").device.type == "cpu"
    assert "as old as the Tesla P100" in capsys.readouterr().err
    with pytest.raises(UserError, match="as old as"):
        Hardware.choose("cuda", "auto")


def test_a_torch_without_cuda_beside_a_card_says_so(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(stdout=b"GPU 0: RTX"))
    Hardware.choose("auto", "auto")
    assert "built without CUDA" in capsys.readouterr().err


@pytest.mark.parametrize(("threads", "expected"), [("1", [8]), ("3", [])])
def test_processes_on_gpus_share_the_cores_that_a_launcher_hides(threads, expected, monkeypatch):
    team, asked = SimpleNamespace(device=torch.device("cuda:1"), end_training=lambda: None), []
    monkeypatch.setattr("accelerate.Accelerator", lambda **options: team)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setenv("WORLD_SIZE", "8")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    with joining("auto") as (_, device):
        assert (device, asked) == ("cuda:1", expected)


def test_mps_gets_no_channels_last():
    layouts = [layout_on(torch.device(name), torch.channels_last) for name in ("mps", "cuda")]
    assert layouts == [torch.contiguous_format, torch.channels_last]


def test_fp16_scales_its_gradients_and_predict_uses_this_machines_precision(monkeypatch):
    scaled, scale = [], torch.GradScaler.scale

    def recording(self, loss):
        scaled.append(self.is_enabled())
        return scale(self, loss)

    monkeypatch.setattr(torch.GradScaler, "scale", recording)
    settings = {"train.precision": "fp16", "train.max_norm": 1, "dataset.n_samples": 30}
    result = tiny(backbone="dit", head="linear", tune="full", protocol="8:2", set=settings)
    assert scaled == [True] * 6  # four steps of pre-training, and two epochs of one batch
    picture(0).save("new.png")
    native = Hardware.choose("cpu", "auto").precision
    assert f"in {native}." in cli("predict", result.folder, "new.png", "--device=cpu").stderr
    assert fbpbench.load(result.folder).splits[0]["hardware"]["precision"] == "fp16"
