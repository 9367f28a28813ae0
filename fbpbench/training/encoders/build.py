"""Builds a backbone, with the weights of its checkpoint or of its pre-training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fbpbench.api import Backbone, Encoder, Preprocess, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.storage.tensors import State
from fbpbench.training import model_files
from fbpbench.training.encoders.parts import flatten_parts
from fbpbench.training.encoders.probe import Identity
from fbpbench.training.model_files import FrozenBackbone
from fbpbench.training.samples.inputs import only, together
from fbpbench.training.services.context import RunContext
from fbpbench.training.services.jobs import KeyedJob

MAX_SIZE = 4096

Pretraining = Mapping[str, KeyedJob]
"""One split's pre-training jobs, by the name of the backbone that asked for each."""


def build_encoder(
    backbone: ConfiguredPlugin[Backbone], job: KeyedJob | None, seed: int, context: RunContext
) -> Encoder:
    with context.hardware.seeded("backbone", seed), blaming(backbone.title):
        encoder = _completed(backbone.plugin.build(), backbone.plugin)
    if not 0 < encoder.preprocess.size <= MAX_SIZE:
        raise UserError(
            f"{backbone.title} asks for images of {encoder.preprocess.size} pixels a side. "
            f"The most is {MAX_SIZE}."
        )
    if saved := backbone.plugin.saved_weights():
        load_weights(encoder, model_files.load_checkpoint(saved).state, str(saved))
    if job:
        load_weights(encoder, context.jobs.trained(job, context), f"The trained {job.job.name}")
    return encoder


def blank_encoder(backbone: ConfiguredPlugin[Backbone], context: RunContext) -> Encoder:
    """An encoder that is about to get the weights of a finished run."""
    with context.hardware.seeded("backbone", 0), blaming(backbone.title):
        return _completed(backbone.plugin.blank(), backbone.plugin)


def _completed(encoder: Encoder, backbone: Backbone) -> Encoder:
    flatten_parts(encoder.module)
    return replace(encoder, inputs=backbone.inputs())


def kept_backbone(encoder: Encoder, identity: Identity) -> FrozenBackbone:
    """What a model must hold to build this encoder again."""
    file = weights_file(encoder, identity)
    return FrozenBackbone(file, identity.sketch, encoder.module.state_dict() if file else None)


def weights_file(encoder: Encoder, identity: Identity) -> str | None:
    """Weights that the backbone's options download again need no file."""
    return None if encoder.downloaded else f"backbone-{identity.weights[:16]}.safetensors"


def restored_encoder(
    backbone: ConfiguredPlugin[Backbone], kept: FrozenBackbone, context: RunContext
) -> Encoder:
    if kept.state is None:
        return build_encoder(backbone, None, 0, context)
    encoder = blank_encoder(backbone, context)
    load_weights(encoder, kept.state, str(kept.file))
    return encoder


def load_weights(encoder: Encoder, state: State, source: str) -> None:
    try:
        encoder.module.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"{source} does not fit the backbone: {cause}") from error


def join(encoders: Sequence[Encoder]) -> Encoder:
    if len(encoders) == 1:
        return encoders[0]
    size = max(encoder.preprocess.size for encoder in encoders)
    unscaled = Preprocess(size, mean=(0, 0, 0), std=(1, 1, 1))
    fast = all(encoder.channels_last for encoder in encoders)
    module, inputs = _Joined(encoders), together([encoder.inputs for encoder in encoders])
    return Encoder(module, unscaled, trained_on(encoders), channels_last=fast, inputs=inputs)


def trained_on(encoders: Sequence[Encoder]) -> str:
    return "; ".join(dict.fromkeys(encoder.trained_on for encoder in encoders))


class _Joined(nn.Module):
    """Each member sees the same crop, at its own size and with its own normalisation."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        super().__init__()
        self.members = nn.ModuleList(encoder.module for encoder in encoders)
        self.preprocesses = [encoder.preprocess for encoder in encoders]
        self.inputs = [encoder.inputs for encoder in encoders]

    def forward(self, batch: Tensor, **beside: Any) -> Tensor:
        features = []
        for member, preprocess, inputs in zip(
            self.members, self.preprocesses, self.inputs, strict=True
        ):
            resized = interpolate(batch, preprocess.size, mode="bilinear", antialias=True)
            own = decoding.normalise(255 * resized, preprocess)
            features.append(member(own, **only(inputs, beside)).float())
        return torch.cat(features, 1)
