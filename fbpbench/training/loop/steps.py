"""Drives a trainer: seeds each step, keeps curves, checkpoints, and resumes."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fbpbench import progress
from fbpbench.api import Trainer, UserError
from fbpbench.hardware import Hardware
from fbpbench.results.schema import Curve
from fbpbench.storage import costs, tensors

CHECKPOINT_SECONDS = 20.0
_CURVE_POINTS = 100


class LongSteps(Trainer):
    """A trainer whose steps are so long that it is saved inside them too."""

    save_if_due: Callable[[], None] = staticmethod(lambda: None)
    """`take_steps` sets this. The trainer calls it wherever it could resume."""

    @abstractmethod
    def position(self) -> Mapping[str, Any]:
        """How far the present step has come, as JSON values."""

    @abstractmethod
    def resume(self, position: Mapping[str, Any]) -> None: ...


def take_steps(
    trainer: Trainer,
    steps: int,
    *,
    label: str,
    stage: object,
    hardware: Hardware,
    checkpoint: Path | None,
    stop: Callable[[], bool] = lambda: False,
    lead: bool = True,
    watch: Callable[[Trainer, int], None] = lambda trainer, done: None,
    save_last: bool = False,
) -> Curve:
    """Train to the end. Each step has its own seed, so a resumed run equals an unbroken one.

    With several processes, all read the checkpoint, and only the `lead` writes it. With
    `save_last`, the checkpoint ends up holding the finished training.
    """
    done, windows = 0, list[dict[str, list[float]]]()
    if checkpoint and (loaded := tensors.load(checkpoint)):
        _restore(trainer, loaded[0])
        done, windows = loaded[1]["done"], loaded[1]["windows"]
        if isinstance(trainer, LongSteps) and "position" in loaded[1]:
            trainer.resume(loaded[1]["position"])
        costs.spent(loaded[1].get("seconds"))
        progress.note(f"{label}: resuming at {done} of {steps}.")
    window = math.ceil(steps / _CURVE_POINTS)
    due = time.monotonic() + CHECKPOINT_SECONDS

    def save(now: bool = False) -> None:
        nonlocal due
        if lead and checkpoint and ((began := time.monotonic()) >= due or now):
            note: dict[str, Any] = {"done": done, "windows": windows, "seconds": costs.spent()}
            if isinstance(trainer, LongSteps):
                note["position"] = trainer.position()
            tensors.save(checkpoint, _capture(trainer), note)
            # A large model is saved less often, so that saving takes at most 5% of the time.
            due = began + CHECKPOINT_SECONDS * max(1, time.monotonic() - began)

    if isinstance(trainer, LongSteps):
        trainer.save_if_due = save
    with progress.bar(label, steps, done) as advance:
        while done < steps and not stop():
            if hardware.device.type != "cpu":
                with hardware.seeded(stage, done + 1):
                    trainer.read_ahead()
            with hardware.seeded(stage, done):
                values = trainer.step(done)
            if done % window == 0:
                windows.append({})
            done += 1
            _add(windows[-1], values, f"{label} diverged at {done} of {steps}")
            windows[-1]["step"] = [done, 1]
            watch(trainer, done)
            save(now=save_last and (done == steps or stop()))
            advance(1)
    if isinstance(trainer, LongSteps):
        del trainer.save_if_due  # or the cycle would keep its networks in memory
    names = dict.fromkeys(name for sums in windows for name in sums)
    return {
        name: [float(f"{w[name][0] / w[name][1]:.6g}") if name in w else None for w in windows]
        for name in names
    }


def _add(sums: dict[str, list[float]], values: Mapping[str, float], failure: str) -> None:
    for name, value in values.items():
        if not math.isfinite(value):
            raise UserError(f"{failure}: its {name} is {value}. Try a lower learning rate.")
        total, count = sums.get(name, (0, 0))
        sums[name] = [total + float(value), count + 1]


def _capture(trainer: Trainer) -> tensors.State:
    state: tensors.State = {}
    for name, part in trainer.parts.items():
        if isinstance(part, nn.Module):
            state |= tensors.prefixed(name, part.state_dict())
        elif isinstance(part, torch.GradScaler):
            for key, value in part.state_dict().items():
                state[f"{name}/{key}"] = torch.tensor(value)
        else:
            for index, slots in part.state_dict()["state"].items():
                state |= tensors.prefixed(f"{name}/{index}", slots)
    return state


def _restore(trainer: Trainer, state: tensors.State) -> None:
    for name, part in trainer.parts.items():
        own = tensors.under(name, state)
        if isinstance(part, nn.Module):
            part.load_state_dict(own)
            continue
        if isinstance(part, torch.GradScaler):  # earlier checkpoints hold none of its state
            part.load_state_dict(part.state_dict() | {k: v.item() for k, v in own.items()})
            continue
        parameters = [parameter for group in part.param_groups for parameter in group["params"]]
        slots: dict[int, dict[str, Any]] = {}
        for key, tensor in own.items():
            index, slot = key.split("/")
            parameter = parameters[int(index)]
            if tensor.shape == parameter.shape:  # fused optimisers need the same memory layout
                tensor = parameter.detach().clone().copy_(tensor)
            slots.setdefault(int(index), {})[slot] = tensor
        part.load_state_dict({**part.state_dict(), "state": slots})
