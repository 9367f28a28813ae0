"""A device that needs no hardware. Its tensors hold real values, and follow a GPU's rules.

Mixing them with CPU tensors raises, as on CUDA. `log` counts each time that a GPU would wait
for the host, and each float64 tensor, which MPS lacks. A backend cannot be unregistered, so import
this module only in a process of its own.
"""

import sys
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from torch.utils import _python_dispatch as dispatch
from torch.utils._pytree import tree_leaves, tree_map_only

torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
torch.pretend.get_amp_supported_dtype = lambda: [torch.bfloat16]
DEVICE, HOST, aten = torch.device("pretend:0"), torch.device("cpu"), torch.ops.aten
_INDEXING = aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_
_READING = aten._local_scalar_dense, aten.nonzero, aten.equal


@dataclass
class Log:
    operations: int = 0
    waits: Counter = field(default_factory=Counter)
    float64: Counter = field(default_factory=Counter)
    """Both are by the line of fbpbench that caused them."""


log = Log()


class Away(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=DEVICE)
        tensor.held = values
        return tensor

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *others):
        return Away(parts["held"])

    def __repr__(self):
        return f"Away({self.held!r})"

    def tolist(self):
        return self.detach().cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _carry_out(func, args, kwargs or {})


class _Factories(dispatch.TorchDispatchMode):
    """Sees the calls that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _carry_out(func, args, kwargs or {})


def _carry_out(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    at_home = [tensor for tensor in tensors if not isinstance(tensor, Away)]
    any_away, target = len(at_home) < len(tensors), kwargs.get("device")
    ends_away = target.type == DEVICE.type if target else any_away
    if not (any_away or ends_away):
        return func(*args, **kwargs)
    log.operations += 1
    if _waits(func, args, kwargs, at_home, ends_away):
        log.waits[_line()] += 1
    if ends_away and kwargs.get("generator") is not None:
        raise RuntimeError(f"A CPU generator cannot serve the device: {func} at {_line()}")
    if func.overloadpacket is aten._adaptive_avg_pool2d and args[0].shape[-1] % args[1][-1]:
        raise RuntimeError(f"MPS pools only sizes that the cells divide: {_line()}")
    given, options = tree_map_only(Away, lambda tensor: tensor.held, (args, kwargs))
    output = func(*given, **options | ({"device": HOST} if target else {}))
    if func.overloadpacket is aten.copy_:
        return args[0]
    if not ends_away or output is None:
        return output
    if any(getattr(leaf, "dtype", None) == torch.float64 for leaf in tree_leaves(output)):
        log.float64[_line()] += 1
    output = tree_map_only(torch.Tensor, Away, output)
    return dispatch.return_and_correct_aliasing(func, args, kwargs, output) if any_away else output


def _waits(func, args, kwargs, at_home, ends_away):
    """Whether a GPU would wait here. Raises where it would refuse."""
    operation = func.overloadpacket
    if operation is aten._to_copy:
        return bool(at_home) == ends_away and not kwargs.get("non_blocking")
    if operation is aten.copy_:
        return bool(at_home)
    values_at_home = any(tensor is args[0] or tensor is args[-1] for tensor in at_home)
    if operation in _INDEXING and not values_at_home:
        return bool(at_home)  # the indices may stay on the CPU
    writes_home = func._schema.is_mutable and any(tensor is args[0] for tensor in at_home)
    if writes_home or any(tensor.dim() for tensor in at_home):
        raise RuntimeError(f"Expected all tensors to be on the same device: {func} at {_line()}")
    return operation in _READING


def _line():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("fbpbench"):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "elsewhere"


@contextmanager
def pretending():
    """While this is open, `--device auto` is the pretend device."""
    move = torch.nn.Module._apply

    def move_in_place(module, *arguments, **options):  # as on a GPU, parameters keep their identity
        with mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True):
            return move(module, *arguments, **options)

    torch._C._set_only_lift_cpu_tensors(True)
    with (
        mock.patch("fbpbench.hardware.find_device", _find),
        mock.patch.object(torch.nn.Module, "_apply", move_in_place),
        torch.autograd.set_multithreading_enabled(False),
        _Factories(),
    ):
        yield


def _find(name):
    return HOST if name == "cpu" else DEVICE
