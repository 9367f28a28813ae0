"""The backbone, the scaler and the head as one module."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from fbpbench.api import (
    Fit,
    Scale,
    ShapedHead,
    Shapes,
    Task,
    TrainableHead,
    UserError,
    part_widths,
    standardise,
)
from fbpbench.hardware import Hardware

_SHAPE = "shape."


@dataclass(frozen=True)
class Layers:
    """How each tensor of a backbone is trained, by its name in the backbone's state."""

    fixed: frozenset[str] = frozenset()
    """The frozen weights, and the running statistics of the frozen norms."""
    shares: Mapping[str, float] = field(default_factory=dict)
    """The share of the backbone's learning rate that a weight gets, if it is not all."""
    members: Mapping[str, str] = field(default_factory=dict)
    """For each backbone's name, its path in the network."""


class Network(nn.Module):
    """Model files hold the names of its three parts. Its state leaves out the fixed tensors, so
    neither checkpoints nor model files repeat them."""

    def __init__(
        self, backbone: nn.Module, scaler: nn.Module, head: nn.Module, layers: Layers | None = None
    ) -> None:
        super().__init__()
        self.backbone, self.scaler, self.head = backbone, scaler, head
        self.layers = layers or Layers()
        self._fixed = {f"backbone.{name}" for name in self.layers.fixed}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for name, module in self.backbone.named_modules() if self._fixed else ():
            if f"{name}.running_mean" in self.layers.fixed:
                module.eval()
        return self

    def features(
        self,
        inputs: Tensor,
        beside: Mapping[str, Any],
        hardware: Hardware,
        known: Mapping[str, Tensor] | None = None,
    ) -> Tensor:
        """What the head is given. The backbone's blocks whose outputs are `known` do not run."""
        # A backbone that is not training, as before `train.unfreeze_at`, needs no gradient.
        held = torch.no_grad() if self.training and not self.backbone.training else nullcontext()
        with hardware.autocast(), held, skipping(self.backbone, known or {}):
            features = self.backbone(inputs, **beside)
        return self._scaled(features)

    def on_features(self, features: Tensor) -> Tensor:
        outputs: Tensor = self.head(self._scaled(features))
        return outputs

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        state = super().state_dict(*arguments, **options)
        for name in self._fixed:
            del state[name]
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *others: Any, **options: Any) -> Any:
        own = super().state_dict() if self._fixed else {}
        whole = {**{name: own[name] for name in self._fixed}, **state_dict}
        return super().load_state_dict(whole if own else state_dict, *others, **options)

    def restore(self, fit: Fit) -> None:
        # Models of version 0.2.0 lack the adapters of `layers._LowRank`. Zeros change no weight.
        idle = {
            name: torch.zeros_like(parameter)
            for name, parameter in self.backbone.named_parameters("backbone")
            if ".parametrizations." in name and name.endswith((".lora_A", ".lora_B"))
        }
        weights = {name: value for name, value in fit.arrays.items() if not name.startswith(_SHAPE)}
        try:
            self.load_state_dict(idle | weights)
        except RuntimeError as error:
            raise UserError(
                "The saved weights do not fit the network, whose code or options have changed "
                f"since the run: {' '.join(str(error).split())[:300]}"
            ) from error

    def _scaled(self, features: Tensor) -> Tensor:
        # The head stays in float32: bfloat16 would round a score near 3 to steps of 0.016.
        scaled: Tensor = self.scaler(features.float())
        return scaled


@contextmanager
def skipping(module: nn.Module, outputs: Mapping[str, Tensor]) -> Iterator[None]:
    """Meanwhile, each of these named parts of the module returns its output without any work."""
    blocks = {module.get_submodule(name): output for name, output in outputs.items()}
    for block, output in blocks.items():
        block.forward = lambda *_, _output=output, **__: _output.clone()
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def head_module(head: TrainableHead, shapes: Shapes, task: Task, scale: Scale) -> nn.Module:
    if isinstance(head, ShapedHead):
        return head.shaped_module(shapes, task, scale)
    return head.module(sum(part_widths(shapes)), task, scale)


def with_shapes(fit: Fit, shapes: Shapes) -> Fit:
    """The fit, with what `saved_shapes` needs. A file does not keep the order of its arrays."""
    parts = enumerate(shapes.items())
    arrays = {f"{_SHAPE}{place:04}.{name}": torch.tensor(shape) for place, (name, shape) in parts}
    return Fit({**fit.arrays, **arrays}, fit.chosen)


def saved_shapes(fit: Fit) -> Shapes:
    names = sorted(name for name in fit.arrays if name.startswith(_SHAPE))
    return {name.split(".", 2)[2]: tuple(fit.arrays[name].tolist()) for name in names}


class FixedScaler(nn.Module):
    """For frozen features, whose mean and deviation are known before training."""

    def __init__(self, scaling: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, value in scaling.items():
            self.register_buffer(name, value)

    def forward(self, features: Tensor) -> Tensor:
        return standardise(features, dict(self.named_buffers()))


class RunningScaler(nn.BatchNorm1d):
    """For features that move as the backbone learns."""

    reach: Tensor

    def __init__(self, width: int, n_samples: int) -> None:
        super().__init__(width, affine=False)
        self.register_buffer("reach", torch.tensor(n_samples).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).clamp(-self.reach, self.reach)
