"""The frozen blocks at the start of a backbone, computed once for each image.

A backbone need not say where it can be cut. Its last frozen block is made to return the stored
output, and the blocks before that return NaN without any work. If the features stay the same,
nothing else reads those blocks, and the cut is sound. If not, an earlier block is tried.

The same test shows whether only the class token of a transformer's last block is read. Most of that
block's work is then spared the other tokens.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from math import nan, prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

from fbpbench.api import Encoder, Shapes, split_features
from fbpbench.data.images.decoding import chunks
from fbpbench.hardware import Hardware, layout_on
from fbpbench.storage.shards import Rows, Shards
from fbpbench.training.encoders.layers import blocks_of
from fbpbench.training.encoders.probe import close, on_noise
from fbpbench.training.loop.network import Network, skipping

_MOST_VALUES = 2**19  # 2 MB an image; the early maps of a CNN would fill a disk
_BATCH = 8


@dataclass(frozen=True)
class Cut:
    """Blocks by their names in the whole backbone, with the shapes of their outputs."""

    stored: Shapes
    """The last frozen block of each backbone that can be cut."""
    skipped: Shapes
    layers: Sequence[str] = ()
    """The linear layers of whose output only the first token is read."""
    attending: Sequence[str] = ()
    """The blocks of whose attention only the first token is read."""

    def spare(self, backbone: nn.Module) -> list[RemovableHandle]:
        part = backbone.get_submodule
        hooks = [part(name).register_forward_pre_hook(_first_token) for name in self.layers]
        return hooks + [h for name in self.attending for h in _FirstQuery(0).within(part(name))]

    def __or__(self, other: "Cut") -> "Cut":
        shapes = {**self.stored, **other.stored}, {**self.skipped, **other.skipped}
        return Cut(*shapes, [*self.layers, *other.layers], [*self.attending, *other.attending])


@dataclass(frozen=True)
class Prefix:
    cut: Cut
    store: Shards
    encoder: Encoder
    hardware: Hardware

    def fill(self, keys: Sequence[str], inputs: Callable[[Tensor], Tensor]) -> None:
        """Compute what the cache lacks for the images with these hashes. `inputs` gives the
        backbone's input for any of their numbers."""
        module, rows = self.encoder.module.eval(), {key: row for row, key in enumerate(keys)}

        def compute(missing: Sequence[str]) -> Iterator[Rows]:
            for group in chunks(missing, _BATCH):
                # Every batch is full, so that an image's rounding does not depend on its company.
                full = torch.tensor([rows[group[n % len(group)]] for n in range(_BATCH)])
                run = partial(module, inputs(full))
                found = _outputs(module, list(self.cut.stored), run, stop=True)
                parts = [found[name][0].flatten(1).float() for name in self.cut.stored]
                yield group, torch.cat(parts, 1)[: len(group)].cpu()

        with torch.no_grad(), self.hardware.autocast():
            self.store.fill(rows, compute, "Computing the frozen blocks")

    def known(self, keys: Sequence[str]) -> dict[str, Tensor]:
        """What each frozen block is to return for these images."""
        device = self.hardware.device
        stored = self.store.rows(keys).to(device)
        found = split_features(stored, self.cut.stored)
        for name in (name for name, output in found.items() if output.dim() == 4):
            layout = layout_on(device, self.encoder.layout)
            found[name] = found[name].contiguous(memory_format=layout)
        return _unknown(self.cut.skipped, len(keys), device) | found


def find_cut(members: Sequence[Encoder], network: Network) -> Cut:
    """`network` is on the CPU, and its backbone holds the `members`."""
    whole, names = Cut({}, {}), {part: name for name, part in network.backbone.named_modules()}
    with torch.random.fork_rng([]), torch.enable_grad():
        for member in members:
            blocks = [names[block] for block in blocks_of(member.module)]
            if (cut := _cut(member, blocks, network)).stored:
                whole |= cut | _spared(member, blocks[-1], network.backbone)
    return whole


def _cut(member: Encoder, blocks: Sequence[str], network: Network) -> Cut:
    whole, run, features = network.backbone, partial(on_noise, member), list[Tensor]()
    network.eval()
    frozen: dict[str, Tensor] = {}
    for name, outputs in _outputs(whole, blocks, lambda: features.append(run())).items():
        output = outputs[0]
        if len(outputs) > 1 or not isinstance(output, Tensor):
            continue
        if output.requires_grad:
            break
        if output.is_floating_point() and output.dim() > 1 and len(output) == 2:
            frozen[name] = output
    while frozen:
        name, output = frozen.popitem()
        before = {other: tuple(each.shape[1:]) for other, each in frozen.items()}
        if prod(output.shape[1:]) > _MOST_VALUES:
            continue
        # Dropout in a frozen block varies its output while the network trains.
        state = torch.get_rng_state()
        network.train()
        in_training = _outputs(whole, [name], run, stop=True).get(name, [output[:0]])[0]
        network.eval()
        if not (state.equal(torch.get_rng_state()) and in_training.equal(output)):
            continue
        known = _unknown(before, 2, output.device) | {name: output}
        with skipping(whole, known), suppress(Exception):  # a backbone may refuse NaN
            if (cut_short := run()).isfinite().all() and close(features[0], cut_short):
                return Cut({name: tuple(output.shape[1:])}, before)
    return Cut({}, {})


@torch.no_grad()
def _spared(member: Encoder, block: str, backbone: nn.Module) -> Cut:
    if any(hasattr(part, "running_mean") for part in member.module.modules()):
        return Cut({}, {})  # in training, its statistics would come from every token
    features = on_noise(member)

    def harmless(hooks: Sequence[RemovableHandle]) -> bool:
        with ExitStack() as stack, suppress(Exception):
            for hook in hooks:
                stack.enter_context(hook)
            return close(features, on_noise(member))
        return False

    layers = backbone.get_submodule(block).named_modules(prefix=block)
    found = [
        name
        for name, layer in layers
        if type(layer) is nn.Linear and harmless([layer.register_forward_hook(_spoil_patches)])
    ]
    attends = found and harmless(_FirstQuery(nan).within(backbone.get_submodule(block)))
    cut = Cut({}, {}, found, [block] if attends else [])
    return cut if harmless(cut.spare(backbone)) else Cut({}, {})


def _first_token(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][:, :1]


class _FirstQuery(TorchFunctionMode):
    """Computes attention for the first token alone, and gives the others `filler`."""

    def __init__(self, filler: float) -> None:
        super().__init__()
        self.filler = filler

    def within(self, block: nn.Module) -> list[RemovableHandle]:
        def enter(*_: object) -> None:
            self.__enter__()  # type: ignore[no-untyped-call]

        def leave(*_: object) -> None:
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

        return [
            block.register_forward_pre_hook(enter),
            block.register_forward_hook(leave, always_call=True),
        ]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        queries, *others = args
        first = func(queries[..., :1, :], *others, **(kwargs or {}))
        return pad(first, (0, 0, 0, queries.shape[-2] - 1), value=self.filler)


def _spoil_patches(layer: nn.Module, inputs: object, output: Tensor) -> None:
    output[:, 1:, :] = nan


def _unknown(
    shapes: Mapping[str, Sequence[int]], count: int, device: torch.device
) -> dict[str, Tensor]:
    blank = torch.full((), nan, device=device)
    return {name: blank.expand(count, *shape) for name, shape in shapes.items()}


class _Enough(Exception):
    """Ends a forward pass."""


def _outputs(
    module: nn.Module, names: Sequence[str], run: Callable[[], object], stop: bool = False
) -> dict[str, list[Tensor]]:
    """All that the named parts return during `run`, in order. With `stop`, it ends at the last."""
    found: dict[str, list[Tensor]] = {}

    def note(name: str, block: nn.Module, inputs: object, output: Tensor) -> None:
        # The next layer may work in place.
        found.setdefault(name, []).append(output.clone() if isinstance(output, Tensor) else output)
        if stop and len(found) == len(names):
            raise _Enough

    with ExitStack() as hooks, suppress(_Enough):
        for name in names:
            hooks.enter_context(
                module.get_submodule(name).register_forward_hook(partial(note, name))
            )
        run()
    return found
