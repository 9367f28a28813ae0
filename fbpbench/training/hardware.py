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

from fbpbench.storage.files import digest
from fbpbench.training.devices import find_device, native_precision

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def layout_on(device: torch.device, wanted: torch.memory_format) -> torch.memory_format:
    """On MPS, up to torch 2.13, channels-last gives batch normalisation wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else wanted


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str, precision: str) -> "Hardware":
        chosen = find_device(device)
        return cls(chosen, native_precision(chosen) if precision == "auto" else precision)

    def __str__(self) -> str:
        record = self.record()
        return f"Device: {self.device} ({record['name']}), in {self.precision}."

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
