"""Finds the device that the user names, and the precision that suits it."""

import os
import re
import shutil
import subprocess

import torch

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import unknown

_REMEDY = "pytorch.org/get-started gives the command that installs a torch for your card."


def find_device(name: str) -> torch.device:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    usable = [f"cuda:{index}" for index in gpus if not _too_old(index)]
    present = [*usable, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    obstacle = _cuda_obstacle(gpus) if not usable and name.startswith(("auto", "cuda")) else ""
    if name == "auto" and obstacle:
        progress.note(obstacle)
    if name == "auto" or (name == "cuda" and usable):
        name = present[0]
    if name not in present:
        if name.partition(":")[0] in ("cuda", "mps"):
            listed = ", ".join(present)
            raise UserError(
                f"torch finds no device {name!r} here, only: {listed}. {obstacle}".strip()
            )
        raise unknown("device", name, ["auto", "cpu", "cuda", "mps"])
    return torch.device(name)


def native_precision(device: torch.device) -> str:
    """The 16-bit type that the device computes natively, if any. Emulated, it is the slower one."""
    if device.type == "cuda":
        generation = torch.cuda.get_device_capability(device)[0]
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    has_bf16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)  # torch 2.4 lacks it
    return "bf16" if device.type == "cpu" and has_bf16() else "fp32"


def _too_old(index: int) -> bool:
    """Whether this torch has code only for later NVIDIA cards."""
    major, minor = torch.cuda.get_device_capability(index)
    built = re.findall(r"(?:sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    return 10 * major + minor < min(map(int, built), default=0)


def _cuda_obstacle(gpus: range) -> str:
    """Why an NVIDIA card that is here cannot be used. Empty if there is none, or it is hidden."""
    if gpus:
        card = torch.cuda.get_device_name(0)
        return f"This build of torch has no code for a card as old as the {card}. {_REMEDY}"
    if "CUDA_VISIBLE_DEVICES" in os.environ or not (program := shutil.which("nvidia-smi")):
        return ""
    if b"GPU 0" not in subprocess.run([program, "-L"], capture_output=True).stdout:
        return ""
    cause = "needs a newer NVIDIA driver" if torch.version.cuda else "was built without CUDA"
    return f"This machine has an NVIDIA card, but its torch {cause}. {_REMEDY}"
