"""Shows each epoch's loss and validation score while a head or a network trains.

They come from a `Learner`, which holds no test image.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fbpbench import progress
from fbpbench.api import Trainer, UserError
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.training.loop.learner import Learner

TENSORBOARD = "FBPBENCH_TENSORBOARD"
_QUICK_SECONDS = 1.0


@contextmanager
def watching(
    learner: Learner, epochs: int, checkpoint: Path | None, stage: str
) -> Iterator[Callable[[Trainer, int], None]]:
    """Yields a `watch` for `take_steps`. The split's `checkpoint` and the `stage` name the curves.

    An epoch gets a line of its own, unless it is a quick one on frozen features. Hundreds of those
    would hide all else, so they only show beside the progress bar.
    """
    title = f"{checkpoint.stem}, {stage}" if checkpoint else stage
    began = time.monotonic()

    def watch(trainer: Trainer, done: int) -> None:
        nonlocal began
        values = ", ".join(f"{name} {value:.4g}" for name, value in learner.latest.items())
        progress.detail(values)
        if (
            isinstance(learner.options, FinetuneOptions)
            or time.monotonic() - began > _QUICK_SECONDS
        ):
            progress.note(f"{title}, epoch {done}/{epochs}: {values}")
        if events:
            for name, value in learner.latest.items():
                events.add_scalar(name, value, done)
        began = time.monotonic()

    with _events(checkpoint, stage) or nullcontext() as events:
        yield watch


def _events(checkpoint: Path | None, stage: str) -> Any:
    """A writer of TensorBoard's events, if the environment names a folder for them."""
    if not (checkpoint and (home := os.environ.get(TENSORBOARD))):
        return None
    run = checkpoint.parents[2]  # it lies in one of the run's unfinished versions
    folder = Path(home).expanduser() / run.name / checkpoint.stem / stage
    try:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(folder, flush_secs=5)
    except ImportError as error:
        raise UserError(
            f'{TENSORBOARD} is set, which needs: pip install "fbpbench[tensorboard]".'
        ) from error
    except OSError as error:
        raise UserError(f"{TENSORBOARD} names a folder that cannot be written: {error}") from error
