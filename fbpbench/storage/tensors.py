"""Tensors on disk, as safetensors with a checksum and a JSON note. Never pickle."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fbpbench.storage.files import digest, write_bytes

State = dict[str, Tensor]


def state_digest(state: Mapping[str, Tensor]) -> str:
    hashed = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        flat = tensor.detach().cpu().reshape(-1).contiguous()
        hashed.update(flat.view(torch.uint8).numpy().data)
    return hashed.hexdigest()


def save(path: Path, state: Mapping[str, Tensor], note: Mapping[str, Any] | None = None) -> None:
    own = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in state.items()
    }
    text = json.dumps(note or {})
    metadata = {"note": text, "checksum": digest(state_digest(own), text)}
    write_bytes(path, safetensors.torch.save(own, metadata))


def load(path: Path) -> tuple[State, dict[str, Any]] | None:
    """The tensors and the note, or None if the file is absent or damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (FileNotFoundError, safetensors.SafetensorError):
        return None
    if metadata.get("checksum") != digest(state_digest(state), metadata.get("note")):
        return None
    return state, json.loads(metadata["note"])


def read_note(path: Path) -> dict[str, Any] | None:
    """The note alone, without reading the tensors or testing the checksum."""
    unreadable = FileNotFoundError, safetensors.SafetensorError, KeyError, ValueError
    with suppress(*unreadable), safetensors.safe_open(path, "pt") as file:
        return dict(json.loads((file.metadata() or {})["note"]))
    return None


def prefixed(prefix: str, state: Mapping[str, Tensor]) -> State:
    return {f"{prefix}/{name}": tensor for name, tensor in state.items()}


def under(prefix: str, state: Mapping[str, Tensor]) -> State:
    start = f"{prefix}/"
    return {name.removeprefix(start): t for name, t in state.items() if name.startswith(start)}
