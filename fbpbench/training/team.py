"""The processes that `accelerate launch` or `torchrun` started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from accelerate import Accelerator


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
