"""The device, its precision, and seeding."""

import os
import platform
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fbpbench.api import UserError
from fbpbench.errors import unknown
from fbpbench.storage.files import digest


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str, precision: str) -> "Hardware":
        chosen = _device(device)
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    @property
    def key(self) -> tuple[str, str]:
        """What makes cached numbers differ."""
        return self.device.type, self.precision

    def place(
        self, module: nn.Module, layout: torch.memory_format = torch.channels_last
    ) -> nn.Module:
        """Move a backbone to the device, with its convolutions in the given memory layout."""
        flat = all(parameter.dim() <= 4 for parameter in module.parameters())
        layout = layout if flat else torch.preserve_format
        return module.to(self.device, memory_format=layout)  # type: ignore[call-overload,no-any-return]

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "fp32":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16)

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


def _device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda"] * bool(gpus) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    present += [f"cuda:{index}" for index in range(gpus)]
    if name == "auto":
        name = present[0]
    if name not in present:
        if name.partition(":")[0] in ("cuda", "mps"):
            raise UserError(f"torch finds no device {name!r} here, only: {', '.join(present)}.")
        raise unknown("device", name, ["auto", "cpu", "cuda", "mps"])
    return torch.device("cuda:0" if name == "cuda" else name)


def _has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
