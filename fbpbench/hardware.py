"""The device and its precision, seeding, and the processes that train together."""

from __future__ import annotations

import os
import platform
import random
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from fbpbench import progress
from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.storage.files import digest

if TYPE_CHECKING:
    from accelerate import Accelerator

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_REMEDY = "pytorch.org/get-started gives the command that installs a torch for your card."


def layout_on(device: torch.device, wanted: torch.memory_format) -> torch.memory_format:
    """On MPS, up to torch 2.13, channels-last gives batch normalisation wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else wanted


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str, precision: str) -> Hardware:
        chosen = find_device(device)
        if chosen.type == "cuda":  # by default, torch lets convolutions round float32 to 10 bits
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        return cls(chosen, native_precision(chosen) if precision == "auto" else precision)

    def __str__(self) -> str:
        record = self.record()
        return f"Device: {self.device} ({record['name']}), in {self.precision}."

    @property
    def description(self) -> str:
        """As it stands beside a time, such as `1 thread of x86_64, in bf16`."""
        used, threads = self.record(), torch.get_num_threads()
        share = "1 thread of " if threads == 1 else f"{threads} threads of "
        return f"{share if self.device.type == 'cpu' else ''}{used['name']}, in {self.precision}"

    @property
    def key(self) -> tuple[str, str]:
        """What makes cached numbers differ."""
        return self.device.type, self.precision

    def place(
        self, module: nn.Module, layout: torch.memory_format = torch.channels_last
    ) -> nn.Module:
        """Move a backbone to the device, with its convolutions in the given memory layout."""
        flat = all(parameter.dim() <= 4 for parameter in module.parameters())
        layout = layout_on(self.device, layout) if flat else torch.preserve_format
        return module.to(self.device, memory_format=layout)  # type: ignore[call-overload,no-any-return]

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, _TYPES[self.precision])

    def gradient_scaler(self) -> torch.GradScaler:
        """In fp16 small gradients round to zero, so the loss is scaled up. Otherwise it is idle."""
        return torch.GradScaler(self.device.type, enabled=self.precision == "fp16")

    @contextmanager
    def seeded(self, *stage: Any) -> Iterator[None]:
        """Give a stage its own random numbers in torch, NumPy and `random`, whatever ran or was
        skipped before it."""
        devices = [self.device.index] if self.device.type == "cuda" else []
        seed, python, numpy = int(digest(*stage)[:15], 16), random.getstate(), np.random.get_state()
        with torch.random.fork_rng(devices, device_type="cuda"):
            torch.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed >> 28)  # other bits than torch's, which has the same algorithm
            try:
                yield
            finally:
                random.setstate(python)
                np.random.set_state(numpy)

    def record(self) -> dict[str, Any]:
        cuda = self.device.type == "cuda"
        return {
            "device": self.device.type,
            "name": torch.cuda.get_device_name(self.device) if cuda else platform.machine(),
            "precision": self.precision,
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
        }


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
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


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


@contextmanager
def joining(device: str) -> Iterator[tuple[Accelerator | None, str]]:
    """The team, if this process is one of several, and the device that is its own."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield None, device
        return
    if torch.cuda.is_available() and os.environ.get("OMP_NUM_THREADS") == "1":
        # The launchers set that by themselves, and one thread would take hours to decode a corpus.
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // neighbours))
    from accelerate import Accelerator, InitProcessGroupKwargs

    # One machine may take hours longer than another to read a large corpus for the first time.
    patience = InitProcessGroupKwargs(timeout=timedelta(hours=4))
    # The harness sets the precision, so accelerate's own setting must not apply too.
    team = Accelerator(
        cpu=device == "cpu" or not torch.cuda.is_available(),
        mixed_precision="no",
        kwargs_handlers=[patience],
    )
    yield team, str(team.device) if team.device.type == "cuda" else "cpu"
    team.end_training()
