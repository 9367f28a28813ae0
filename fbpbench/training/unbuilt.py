"""Notes what a backbone was, so that a run whose features are all cached need not build it."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import torch
from torch import nn

from fbpbench.api import Encoder, Preprocess
from fbpbench.storage import tensors
from fbpbench.training.probe import Identity

_NAME = "encoder.safetensors"


def note_encoder(folder: Path, encoder: Encoder, identity: Identity) -> None:
    """A run must store weights that are not downloaded, so it has to build their backbone."""
    if encoder.downloaded and not encoder.inputs.names:
        note = {
            "identity": asdict(identity),
            "preprocess": asdict(encoder.preprocess),
            "trained_on": encoder.trained_on,
            "parameters": sum(parameter.numel() for parameter in encoder.module.parameters()),
        }
        with suppress(OSError):  # a read-only cache
            tensors.save(folder / _NAME, {}, note)


def noted_encoder(folder: Path) -> tuple[Encoder, Identity] | None:
    """An encoder for a result to describe. Its parameters have a number, but no values."""
    if (loaded := tensors.load(folder / _NAME)) is None:
        return None
    note = loaded[1]
    module = nn.ParameterList([torch.empty(note["parameters"], device="meta")])
    preprocess = Preprocess(**note["preprocess"])
    preprocess = replace(preprocess, mean=tuple(preprocess.mean), std=tuple(preprocess.std))
    encoder = Encoder(module, preprocess, note["trained_on"], downloaded=True)
    return encoder, Identity(**note["identity"])
