"""What the pre-trained backbones share: where their weights come from, and what is read."""

import re
from abc import ABC
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, ClassVar

import torch
from torch import nn

from fbpbench.api import Backbone, Encoder, Preprocess, Presets, UserError, option
from fbpbench_vision.readout import (
    Blocks,
    Centre,
    FacePatches,
    FlipAverage,
    Pooling,
    Tokens,
    Unpooled,
)

MAX_SIZE = 2048  # twice the largest input of any published model
_OF_A_VIT = "blocks", "cls_token", "num_prefix_tokens", "forward_intermediates"
HUB = "hf-hub:"
_NOT_ALLOWED = "Check the name. A gated model needs its terms accepted, and HF_TOKEN set."
_ANSWERS = {
    401: _NOT_ALLOWED,
    403: _NOT_ALLOWED,
    404: "It has no such model, or none for this library.",
    429: "It has had too many requests. Wait some minutes, or set HF_TOKEN.",
}
_VIT = re.compile(r"vit[_-](tiny|small|base|large|huge|[tsblh])[_-](?:patch)?(\d+)", re.IGNORECASE)
_RESNET = re.compile(r"resne(x?)t(\d+)(?:_32x4d)?")
_SIGLIP = re.compile(r"-SigLIP(\d?)")
_POOLING: tuple[Pooling, ...] = ("cls", "mean")


@dataclass(frozen=True)
class Pretrained(Backbone, ABC):
    presets: ClassVar[Presets] = {"demo": {"size": 64}}

    model: str = option("", "The library's name for the model.")
    pretrained: bool = option(True, "false gives random weights.")
    weights: Path | None = option(None, "A local file to load in place of the download.")
    size: int = option(224, "The side of the input, in pixels.", least=16, most=MAX_SIZE)
    blocks: int = option(0, "Read a transformer's last N blocks; 0 is the model's output.", least=0)
    pooling: tuple[Pooling, ...] = option(
        _POOLING,
        "What to take from each block: cls (class token), mean, or grid (2 × 2 means). "
        "output adds the model's own output.",
    )
    flip: bool = option(False, "Average the features of each image and its mirror.")
    tokens: bool = option(
        False, "Give the tokens or the feature map, unpooled, as for attention.", added=True
    )

    centre: float = option(
        1.0, "Read this share of the image's side.", least=0.25, most=1, added=True
    )
    patches: int | None = option(
        None, "Read only this many patches, in an oval around an aligned face.", least=1, added=True
    )

    def __post_init__(self) -> None:
        if self.weights and not self.pretrained:
            raise UserError("backbone.weights and backbone.pretrained=false contradict each other.")
        if not self.pooling or (self.pooling != _POOLING and not self.blocks):
            raise UserError("backbone.pooling needs a value, and backbone.blocks of 1 or more.")
        if self.tokens and (self.flip or self.pooling != _POOLING):
            raise UserError("backbone.tokens pools nothing, so leave out flip and pooling.")
        if self.patches and "grid" in self.pooling:
            raise UserError("backbone.patches keeps an oval, so backbone.pooling cannot be grid.")

    def display_name(self) -> str:
        if not type(self).__module__.startswith(__package__):
            return ""  # a user's subclass may build anything
        return network_name(self.spelling, self.model, self.pretrained)

    def blank(self) -> Encoder:
        return replace(self, pretrained=False, weights=None).build()

    def encoder(self, module: nn.Module, data: Mapping[str, Any], corpus: str) -> Encoder:
        """`data` has the model's normalisation, and `corpus` is what its published weights saw."""
        size, mean, std = round(self.size / self.centre), tuple(data["mean"]), tuple(data["std"])
        preprocess = Preprocess(size, mean, std, data["interpolation"])
        module = module if size == self.size else Centre(module, self.size)
        return Encoder(module, preprocess, self.trained_on(corpus), self.downloads)

    def face_patches(self, grid: int, prefix: int) -> nn.Module:
        """What takes the place of a transformer's dropout of patches."""
        assert self.patches
        if self.patches > grid**2:
            raise UserError(f"backbone.patches is {self.patches}, but {self.model} has {grid**2}.")
        return FacePatches(self.patches, grid, prefix)

    def read_out(self, model: nn.Module, depth: int, tokens: Tokens) -> nn.Module:
        """`depth` is the model's number of blocks, or 0 if it is not a vision transformer."""
        if self.blocks > depth:
            has = f"has {depth}" if depth else "is not a plain vision transformer"
            raise UserError(f"backbone.blocks is {self.blocks}, but {self.model} {has}.")
        if self.tokens:
            from_timm = hasattr(getattr(model, "trunk", model), "forward_features")
            return Unpooled(model, tokens, self.blocks or int(depth > 0 and not from_timm))
        module = Blocks(model, tokens, self.blocks, self.pooling) if self.blocks else model
        return FlipAverage(module) if self.flip else module

    def read_timm(self, model: nn.Module, trunk: Any, tokens: Tokens) -> nn.Module:
        """`trunk` is the timm model that `tokens` reads, which may lie inside `model`."""
        is_vit = all(hasattr(trunk, name) for name in _OF_A_VIT)
        pools_cls = self.blocks and "cls" in self.pooling and not self.tokens
        if is_vit and pools_cls and trunk.cls_token is None:
            raise UserError(f"{self.model} has no class token: set backbone.pooling=mean.")
        if self.patches:
            if type(trunk).__name__ != "VisionTransformer":
                raise UserError(
                    f"backbone.patches needs a plain vision transformer, not {self.model}."
                )
            trunk.patch_drop = self.face_patches(
                trunk.patch_embed.grid_size[0], trunk.num_prefix_tokens
            )
        return self.read_out(model, len(trunk.blocks) if is_vit else 0, tokens)

    def require_fit(self, model: nn.Module, usual_size: int) -> None:
        """Neither library records every size that a model takes, so try the one asked for."""
        if self.size == usual_size:
            return
        training = model.training
        try:
            with torch.no_grad():
                model.eval()(torch.zeros(1, 3, self.size, self.size))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise self._wrong_size(_cause(error), usual_size) from error
        model.train(training)

    def _wrong_size(self, cause: str, usual_size: int | None) -> UserError:
        return UserError(
            f"{self.model} cannot take images of {self.size} px: {cause}\n"
            f"It was made for --set backbone.size={usual_size}."
        )

    @property
    def downloads(self) -> bool:
        return self.pretrained and self.weights is None

    def trained_on(self, published: str) -> str:
        if self.weights:
            return f"unknown ({self.weights.name})"
        return published if self.pretrained else "nothing (random weights)"

    @contextmanager
    def loading(self, usual_size: int | None = None) -> Iterator[None]:
        """The libraries raise many kinds of error for weights that cannot be had or do not fit."""
        try:
            yield
        except Exception as error:
            cause = _cause(error)
            if usual_size not in (None, self.size) and "greater than 0" in cause:  # under one patch
                raise self._wrong_size(cause, usual_size) from error
            if not self.downloads:
                source = f" from {self.weights}" if self.weights else ""
                raise UserError(f"Cannot build {self.model}{source}: {cause}") from error
            raise download_failure(self.model, error) from error


def download_failure(model: str, error: BaseException) -> UserError:
    """The libraries wrap the hub's answer in errors of their own, which all read alike."""
    causes = _causes(error)
    codes = (getattr(getattr(cause, "response", None), "status_code", None) for cause in causes)
    if code := next(filter(None, codes), None):
        reason = f"Hugging Face answered {code}. {_ANSWERS.get(code, 'Try again later.')}"
    elif any(type(cause).__name__ == "LocalEntryNotFoundError" for cause in causes):
        reason = "Hugging Face cannot be reached. Check the network, any proxy, and HF_HUB_OFFLINE."
    else:
        reason = _cause(error)
    return UserError(
        f"Cannot get the weights of {model}: {reason}\n"
        "If they cannot be downloaded here, give a file with --set backbone.weights=PATH."
    )


@contextmanager
def asking_hub(model: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise download_failure(model, error) from error


def own_size(given: Mapping[str, Any], usual_size: int) -> dict[str, int]:
    """A model that the user names reads the size that it was made for."""
    return {"size": usual_size} if "model" in given and usual_size != Pretrained.size else {}


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (earlier := causes[-1].__cause__ or causes[-1].__context__) and earlier not in causes:
        causes.append(earlier)
    return causes


def _cause(error: BaseException) -> str:
    if any(isinstance(cause, UnpicklingError) for cause in _causes(error)):
        return (
            "the file is damaged, holds more than weights, or has the format of torch 1.5 and "
            "earlier. If you trust it, load it yourself and save only its state_dict() again."
        )
    return " ".join(str(error).split())[:300] or type(error).__name__


def require_agreement(model: str, tags: Mapping[str, object], setting: str) -> None:
    """A file of weights does not record its activation or normalisation, but a tag does.

    `tags` has those two for each published tag of the model. `setting` is how a user names one.
    """
    examples = {kind: tag for tag, kind in reversed(list(tags.items()))}
    if len(examples) > 1:
        raise UserError(
            f"The published weights of {model} differ in their activation or normalisation, and "
            "backbone.weights does not say which it needs. Name the weights that your file is, "
            f"or was trained from, with --set {setting}. One tag of each kind: "
            f"{', '.join(sorted(examples.values()))}."
        )


def require(what: str, name: str, valid: Iterable[str]) -> None:
    names = list(valid)
    if name not in names:
        nearest = ", ".join(get_close_matches(name, names, n=5, cutoff=0)) or "there are none"
        raise UserError(f"Unknown {what} {name!r}. The nearest: {nearest}.")


def network_name(family: str, model: str, pretrained: bool) -> str:
    """A model as a paper writes it: `ViT-S/16` for `vit_small_patch16_224.augreg_in21k`.

    `family` is what the model's name does not say, such as `CLIP`, which is a way to train.
    """
    network = model.partition(".")[0]
    if vit := _VIT.match(model):
        network = f"ViT-{vit[1][0].upper()}/{vit[2]}"
    elif resnet := _RESNET.fullmatch(network):
        network = f"ResNe{resnet[1].upper()}t-{resnet[2]}"
    if family and (siglip := _SIGLIP.search(model)):
        family = f"SigLIP {siglip[1]}".strip()
    name = family if network == family.lower() else f"{family} {network}".strip()
    return name if pretrained else f"{name} from scratch"
