"""Finds a backbone's blocks, and freezes, slows or adapts them as the `train` options say.

A block is a member of an `nn.Sequential` or `nn.ModuleList` that has weights. That is a residual
block of a ResNet or a transformer, and a layer of a plain network. Blocks are numbered from 1 in
the order in which an image passes them. A weight outside every block goes with the block before
it, so the stem is at depth 0, and a final norm is as deep as the last block.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization
from torch.overrides import TorchFunctionMode

from fbpbench.api import Encoder, UserError
from fbpbench.config.train_options import FinetuneOptions
from fbpbench.training.encoders.probe import probe
from fbpbench.training.loop.network import Layers

_LISTS = (nn.Sequential, nn.ModuleList)


def trains_a_part(options: FinetuneOptions) -> bool:
    return options.unfreeze is not None or bool(options.lora)


def arrange(
    members: Sequence[tuple[str, Encoder]], whole: nn.Module, options: FinetuneOptions
) -> Layers:
    """Freeze and adapt the named encoders in place. `whole` is the module that holds them all."""
    paths = {module: path for path, module in whole.named_modules(prefix="backbone")}
    homes = {name: paths[encoder.module] for name, encoder in members}
    if not trains_a_part(options) and options.layer_decay == 1:
        return Layers(members=homes)
    fixed: set[int] = set()
    shares: dict[int, float] = {}
    needed = max(options.unfreeze or 0, bool(options.lora), options.layer_decay < 1)
    # In a join, a backbone without weights has nothing to train.
    weighty = [member for member in members if any(True for _ in member[1].module.parameters())]
    for name, encoder in weighty or members:
        depths = _depths(encoder, name)
        count = max(depths.values(), default=0)
        if count < needed:
            raise UserError(
                f"The backbone {name!r} has {count} blocks, and these values of train.unfreeze, "
                f"train.lora and train.layer_decay need {int(needed)}."
            )
        first = 0 if options.unfreeze is None else count - options.unfreeze + 1
        fixed |= _freeze(encoder.module, depths, count + 1 if options.lora else first)
        if options.lora:
            depths |= _add_lora(encoder.module, depths, max(first, 1), options.lora, name)
        shares |= {key: options.layer_decay ** (count - depth) for key, depth in depths.items()}
    state = whole.state_dict(keep_vars=True)
    return Layers(
        frozenset(name for name, tensor in state.items() if id(tensor) in fixed),
        {name: shares[id(tensor)] for name, tensor in state.items() if id(tensor) in shares},
        homes,
    )


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if not isinstance(module, _LISTS) or isinstance(child, _LISTS):
            yield from blocks_of(child)
        elif any(True for _ in child.parameters()):
            yield child


class _Uses(TorchFunctionMode):
    """Notes the order in which tensors are first computed with."""

    def __init__(self) -> None:
        super().__init__()
        self.order: dict[int, None] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple) and type(result).__name__ != "Size":
            for value in (*args, *(kwargs or {}).values()):
                items = value if isinstance(value, list | tuple) else [value]
                self.order.update(dict.fromkeys(map(id, items)))
        return result


def _depths(encoder: Encoder, name: str) -> dict[int, int]:
    """The depth of each weight and buffer that an image meets, by the tensor's id."""
    module = encoder.module.cpu()
    probe(encoder, name)  # lazy layers make their weights here
    own = {id(tensor) for tensor in _tensors(module)}
    homes = {id(tensor): block for block in blocks_of(module) for tensor in _tensors(block)}
    # The probe also moves the module, which touches its tensors in the order of their declaration.
    with _Uses() as uses, module.register_forward_pre_hook(lambda *_: uses.order.clear()):
        probe(encoder, name)
    numbers: dict[nn.Module, int] = {}
    return {
        key: numbers.setdefault(homes[key], len(numbers) + 1) if key in homes else len(numbers)
        for key in uses.order
        if key in own
    }


def _tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _freeze(module: nn.Module, depths: dict[int, int], first: int) -> set[int]:
    """Freeze all that lies before the depth `first`. Returns the ids of those tensors."""
    fixed = [p.requires_grad_(False) for p in module.parameters() if depths.get(id(p), 0) < first]
    for norm in module.modules():
        mean = getattr(norm, "running_mean", None)
        if mean is not None and depths.get(id(mean), 0) < first:
            fixed += norm.buffers(recurse=False)
    return set(map(id, fixed))


def _add_lora(
    module: nn.Module, depths: dict[int, int], first: int, rank: int, name: str
) -> dict[int, int]:
    """Adapt the linear, attention and convolutional layers from the depth `first` on. Returns the
    depths of the adapters' weights."""
    try:
        from peft import LoraConfig, inject_adapter_in_model
    except ImportError as error:
        raise UserError('train.lora needs peft: pip install "fbpbench[lora]".') from error

    targets = [
        (path, layer, key, depth)
        for path, layer in module.named_modules()
        for key, weight in layer.named_parameters(recurse=False)
        if _is_projection(layer, key) and (depth := depths.get(id(weight), 0)) >= first
    ]
    if not targets:
        raise UserError(f"The backbone {name!r} has no linear layer or convolution for train.lora.")
    before = set(map(id, module.parameters()))
    # peft adds to a layer's output. That is quicker, but right only for the plain layers.
    plain = [path for path, layer, *_ in targets if type(layer) in (nn.Linear, nn.Conv2d)]
    if plain:
        # A pattern is matched against whole names, where a list would also match their ends.
        pattern = "|".join(path.replace(".", r"\.") for path in plain)
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=pattern), module)
    for path, layer, key, _ in targets:
        if path in plain:
            _show_adapted_weight(module.get_submodule(path))
        else:
            register_parametrization(layer, key, _LowRank(getattr(layer, key), rank))
    return {
        id(parameter): depth
        for path, *_, depth in targets
        for parameter in module.get_submodule(path).parameters()
        if id(parameter) not in before
    }


def _is_projection(layer: nn.Module, key: str) -> bool:
    if isinstance(layer, nn.Linear | nn.Conv2d):
        return key == "weight" and getattr(layer, "groups", 1) == 1
    return key.endswith("_proj_weight")  # as torch's and open_clip's attention name them


def _show_adapted_weight(layer: nn.Module) -> None:
    """Some networks, such as BEiT, compute with a layer's `weight` and never call the layer. peft
    would give them the frozen weight, and its adapter would take no part."""
    weight = property(lambda self: self.base_layer.weight + self.get_delta_weight("default"))
    layer.__class__ = type(type(layer).__name__, (type(layer),), {"weight": weight})


class _LowRank(nn.Module):
    """LoRA's W + BA as a parametrisation of W. It starts as peft's adapters do."""

    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        bound = weight[0].numel() ** -0.5
        self.lora_A = nn.Parameter(torch.empty(rank, weight[0].numel()).uniform_(-bound, bound))
        self.lora_B = nn.Parameter(torch.zeros(len(weight), rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.lora_B @ self.lora_A).reshape(weight.shape)
