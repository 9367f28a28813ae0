"""Measures what one of a run's models costs for one image."""

import time
import weakref
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from fbpbench.analysis.apply.module import RunModel
from fbpbench.analysis.apply.predict import chosen_models
from fbpbench.leaderboard.sections.paper import ModelCost
from fbpbench.results.read import Run, load
from fbpbench.storage.cache import using_cache
from fbpbench.training.model_files import load_model

_WARM_UP, _TIMED = 2, 9


@using_cache()
@torch.no_grad()
def model_cost(run: Run, device: str = "auto") -> ModelCost:
    """The size, work, time and memory of the run's first model, for one image in float32."""
    result = load(run)
    first = chosen_models(result, 1, 0)
    model, saved = RunModel(result, first, device), load_model(first[0][1]).fit.arrays
    pixels = torch.full((1, *model.input_shape), 0.5, device=model.hardware.device)
    parameters = dict(model.backbones[0].named_parameters("backbone"))
    tuned = _count([tensor for name, tensor in parameters.items() if name in saved])
    head = _count(list(model.heads.parameters()) or list(model.heads.buffers()))
    seconds = []
    for _ in range(_WARM_UP + _TIMED):
        began = time.perf_counter()
        model(pixels).cpu()  # which waits for a GPU
        seconds.append(time.perf_counter() - began)
    with _Memory([*model.parameters(), *model.buffers(), pixels]) as memory:
        model(pixels)
    return ModelCost(
        parameters=_count(list(model.backbones.parameters())) + head,
        trained=tuned + head,
        macs=_multiply_adds(model, pixels),
        latency=median(seconds[_WARM_UP:]),
        memory=memory.peak,
        hardware=model.hardware.description,
    )


def _count(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)


def _multiply_adds(model: RunModel, pixels: Tensor) -> int:
    """torch counts fused attention as no work, so neither of its fused forms may be used."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(pixels)
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return int(counter.get_total_flops()) // 2


class _Memory(TorchDispatchMode):
    """The most bytes that tensors hold at one time. torch keeps no such count for a CPU."""

    def __init__(self, held: Sequence[Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.alive = weakref.WeakSet(tensor.untyped_storage() for tensor in held)
        self.peak = 0

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        self.alive.update(t.untyped_storage() for t in tree_leaves(output) if isinstance(t, Tensor))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return output
