"""Fitted models as one torch module, from pixels to predictions."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from fbpbench.api import Encoder, Fit, FittedHead, Interpolation, Preprocess, TrainableHead
from fbpbench.training.finetune import Finetuned
from fbpbench.training.frozen import Frozen
from fbpbench.training.loop.network import Network
from fbpbench.training.model_files import Model
from fbpbench.training.outputs import in_classes
from fbpbench.training.pipeline import Pipeline
from fbpbench.training.samples.inputs import require_samples


@dataclass(frozen=True)
class View:
    """A photo or its aligned face, resized to a square whose middle `size` pixels are kept."""

    faces: Literal["whole", "aligned"]
    resized: int
    size: int
    interpolation: Interpolation


class _Reading(NamedTuple):
    """One backbone on one view, each by its place in the module."""

    backbone: int
    view: int
    preprocess: Preprocess


class FittedModels(nn.Module):
    """The mean of some fitted models. Those that have the same frozen backbone share it.

    It takes pixels from 0 to 1, and gives scores (N,) or the share of each class (N, classes). The
    pixels are (N, 3, side, side) if there is one view. Each further view has three more channels,
    and a smaller one fills their top left corner.
    """

    def __init__(self, class_names: Sequence[str]) -> None:
        """A regression has no `class_names`."""
        super().__init__()
        self.class_names = list(class_names)
        self.views: list[View] = []
        self.backbones, self.heads = nn.ModuleList(), nn.ModuleList()
        self._readings: list[list[_Reading]] = []

    @property
    def input_shape(self) -> tuple[int, int, int]:
        side = max(view.size for view in self.views)
        return 3 * len(self.views), side, side

    def add(self, pipeline: Pipeline, model: Model) -> None:
        faces, readings, network = pipeline.context.framing.faces, [], None
        if isinstance(pipeline, Finetuned):
            # The pipeline loads each model into the same network.
            network = deepcopy(pipeline.restored(model))
            encoder = pipeline.arranged(model.frozen).encoder
            resized = pipeline.crops(encoder).loaded_size
            readings.append(self._reading(encoder, network.backbone, faces, resized))
            network.backbone = nn.Identity()
        else:
            assert isinstance(pipeline, Frozen)
            extractors, width = pipeline.restored(model), 0
            for member, extractor in zip(pipeline.backbones.members, extractors, strict=True):
                encoder, wanted = extractor.encoder, member.plugin.framing
                for own in ("whole", "aligned"):
                    if faces == own or (faces == "both" and wanted in (own, "both")):
                        size = encoder.preprocess.size
                        readings.append(self._reading(encoder, encoder.module, own, size))
                        width += extractor.identity.width
            if isinstance(pipeline.head.plugin, TrainableHead):
                with pipeline.context.hardware.seeded("predict"):
                    network = pipeline.fitter.network(model.fit, width, pipeline.task, model.scale)
        self.heads.append(_Head(pipeline, model, network))
        self._readings.append(readings)

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1:] != self.input_shape or not pixels.is_floating_point():
            raise ValueError(
                f"This model takes floats of the shape (N, {str(self.input_shape)[1:]}, not "
                f"{pixels.dtype} of {tuple(pixels.shape)}. Stack the results of its `preprocess`."
            )
        distinct = {(r.backbone, r.view): r for own in self._readings for r in own}
        features = {key: self._features(pixels, reading) for key, reading in distinct.items()}
        outputs = []
        for head, readings in zip(self.heads, self._readings, strict=True):
            own = torch.cat([features[r.backbone, r.view] for r in readings], 1)
            outputs.append(head(own, self.class_names))
        return mean_prediction(outputs)

    def view(self, pixels: Tensor, place: int) -> Tensor:
        size = self.views[place].size
        return pixels[:, 3 * place : 3 * place + 3, :size, :size]

    def _features(self, pixels: Tensor, reading: _Reading) -> Tensor:
        mean = pixels.new_tensor(reading.preprocess.mean).view(-1, 1, 1)
        std = pixels.new_tensor(reading.preprocess.std).view(-1, 1, 1)
        batch = (self.view(pixels, reading.view) - mean) / std
        features: Tensor = self.backbones[reading.backbone](batch.contiguous())
        return features.float()

    def _reading(self, encoder: Encoder, module: nn.Module, faces: str, resized: int) -> _Reading:
        require_samples(encoder.inputs, ())
        size, method = encoder.preprocess.size, encoder.preprocess.interpolation
        view = View("aligned" if faces == "aligned" else "whole", resized, size, method)
        if view not in self.views:
            self.views.append(view)
        if module not in self.backbones:
            self.backbones.append(module)
        place = list(self.backbones).index(module)
        return _Reading(place, self.views.index(view), encoder.preprocess)


def mean_prediction(outputs: Sequence[Tensor]) -> Tensor:
    """A head such as ridge may give a class a number below zero. The numbers are then raised alike
    and scaled into shares, which keeps their order."""
    mean = torch.stack(list(outputs)).mean(0)
    if mean.dim() == 1:
        return mean
    raised = mean - mean.amin(1, keepdim=True).clamp(max=0)
    return raised / raised.sum(1, keepdim=True).clamp(min=1e-12)


class _Head(nn.Module):
    """A head that fits itself has no network, and keeps its arrays as buffers."""

    def __init__(self, pipeline: Pipeline, model: Model, network: Network | None) -> None:
        super().__init__()
        self.plugin, self.task, self.scale = pipeline.head.plugin, pipeline.task, model.scale
        self.network, self.chosen = network, model.fit.chosen
        self.names = list(model.fit.arrays) if network is None else []
        for number, name in enumerate(self.names):
            self.register_buffer(f"array{number}", model.fit.arrays[name])

    def forward(self, features: Tensor, class_names: Sequence[str]) -> Tensor:
        if isinstance(self.plugin, FittedHead):
            arrays = {name: getattr(self, f"array{n}") for n, name in enumerate(self.names)}
            output = self.plugin.predict(Fit(arrays, self.chosen), features)
        else:
            assert isinstance(self.plugin, TrainableHead)
            assert self.network is not None
            output = self.plugin.predict(self.network.on_features(features), self.task, self.scale)
        return in_classes(output.float(), self.scale.class_names, class_names)
