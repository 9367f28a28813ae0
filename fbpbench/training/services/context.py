"""What the harness lends to augmenters, backbones and trainers: `api.Context`."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fbpbench import progress
from fbpbench.api import Data, Draw, Drawn, Faces, ImageFile, Interpolation, Job, Pixels, UserError
from fbpbench.data.images.decoding import Pinned, decode
from fbpbench.data.images.pixel_cache import cached_pixels
from fbpbench.hardware import Hardware
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest
from fbpbench.storage.provenance.behaviour import observe
from fbpbench.storage.provenance.code import Code, code_digest
from fbpbench.storage.tensors import state_digest
from fbpbench.training import model_files
from fbpbench.training.services import synthetic
from fbpbench.training.services.external import ExternalData
from fbpbench.training.services.framing import Framing
from fbpbench.training.services.jobs import Jobs

if TYPE_CHECKING:
    from accelerate import Accelerator


class RunContext:
    team: "Accelerator | None" = None
    _quiet = False

    def __init__(
        self,
        hardware: Hardware,
        cache: Cache,
        external: ExternalData | None = None,
        faces: Faces = "whole",
    ) -> None:
        self.hardware, self.cache = hardware, cache
        self.external = external or ExternalData(cache)
        self.jobs = Jobs(hardware, cache, self.pin, self)
        self.framing = Framing(faces, cache)
        self._noted: set[str] = set()
        self._details: dict[str, Any] = {}

    @property
    def device(self) -> torch.device:
        return self.hardware.device

    def autocast(self, scaled: bool = False) -> AbstractContextManager[object]:
        safe = scaled or self.hardware.precision != "fp16"
        return self.hardware.autocast() if safe else nullcontext()

    def gradient_scaler(self) -> torch.GradScaler:
        return self.hardware.gradient_scaler()

    def note(self, message: str) -> None:
        if message not in self._noted and not self._quiet:
            self._noted.add(message)
            progress.note(message)

    def record(self, details: Mapping[str, Any]) -> None:
        self._details |= details

    def image(self, file: ImageFile) -> Tensor:
        return torch.from_numpy(np.array(decode(self.pin(file)))).permute(2, 0, 1)

    def pixels(self, images: Sequence[ImageFile], size: int, method: Interpolation) -> Pixels:
        return cached_pixels(list(map(self.pin, images)), size, method, self.cache, self.device)

    def corpus(self, path: Path) -> Sequence[ImageFile]:
        corpus = self.external.corpus(path)
        self.framing.digests.update(zip(corpus.images, corpus.digests, strict=True))
        self._tell_face_counts(corpus.images, path.name)
        return self.framing.every_view(self.framing.images(corpus.images))

    def auxiliary(self, dataset: str, path: Path | None) -> Data:
        auxiliary = self.external.auxiliary(dataset, path)
        self.remember(auxiliary.file_digests)
        self._tell_face_counts(list(auxiliary.file_digests), dataset)
        return replace(auxiliary.data, samples=self.framing.samples(auxiliary.data.samples))

    def load(self, path: Path) -> dict[str, Tensor]:
        return model_files.load_checkpoint(path).state

    def save_image(self, pixels: Tensor) -> Path:
        if not (isinstance(pixels, Tensor) and pixels.dtype == torch.uint8 and pixels.dim() == 3):
            raise UserError("context.save_image takes a uint8 tensor of the shape (3, H, W).")
        return synthetic.by_content(self.cache.path("synthetic", "drawn"), pixels)

    def train(self, job: Job) -> dict[str, Tensor]:
        return self.jobs.trained(self.jobs.keyed(job), self)

    def synthesise(
        self, model: nn.Module, keys: Sequence[Sequence[object]], draw: Draw
    ) -> list[Drawn]:
        code = Code([draw, *map(type, model.modules())])
        ours = code_digest(decode, synthetic.by_name)
        maker = digest(state_digest(model.state_dict()), code.digest, ours, self.hardware.key)
        if keys and not code.is_built_in:
            maker = digest(maker, observe(lambda: next(iter(draw({0: 0})))[1].float().mean()).key)
        files = {item for key in keys for item in key if isinstance(item, Path)}
        contents: dict[object, str] = {file: self.pin(file).digest for file in files}
        names = [digest([contents[x] if isinstance(x, Path) else x for x in key]) for key in keys]
        return synthetic.by_name(self.cache.path("synthetic", maker), names, draw)

    # The rest is for the harness alone.

    def remember(self, digests: Mapping[Path, str]) -> None:
        """Keep the hashes of files that have been checked."""
        self.framing.digests.update(digests.items())

    def is_remembered(self, file: Path) -> bool:
        return file in self.framing.digests

    def pin(self, file: ImageFile) -> Pinned:
        return self.framing.pin(file)

    def recording_into(self, details: dict[str, Any], quiet: bool = False) -> Self:
        """A context for one call of a plugin, whose `record` fills `details`."""
        lent = copy(self)
        lent._details, lent._quiet = details, quiet
        return lent

    def _tell_face_counts(self, files: Sequence[ImageFile], source: str) -> None:
        if source not in self._noted:
            self._noted.add(source)
            self.framing.face_counts(files, [file.name for file in files]).tell(f"of {source}")
