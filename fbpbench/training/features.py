"""A frozen backbone's features, cached for each image."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import cycle, islice
from pathlib import Path

import torch
from torch import Tensor

from fbpbench.api import Backbone, Encoder, Sample, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.data import images
from fbpbench.errors import blaming
from fbpbench.storage.cache import locked
from fbpbench.storage.files import digest, read_json, write_json
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.provenance.stamp import alike
from fbpbench.storage.shards import Rows, Shards
from fbpbench.training import inputs
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware, layout_on
from fbpbench.training.jobs import KeyedJob
from fbpbench.training.outputs import checked
from fbpbench.training.probe import Identity, identify
from fbpbench.training.unbuilt import note_encoder, noted_encoder

BATCH = 32
_CPU_BATCH, _LARGE = 8, 200  # a few large images stay in the processor's cache, which is faster
_TURN_PIXELS = 2**23  # how many a CPU decodes at a turn


class Extractor:
    """Within `folder`, each set of weights has its own cached rows. So has each result of the
    probe, which catches a change that no hash of the code can see."""

    def __init__(
        self,
        build: Callable[[], Encoder],
        name: str,
        folder: Path,
        context: RunContext,
        predictable: bool = False,
    ) -> None:
        """A `predictable` backbone is built only when an image's features are missing."""
        self.name, self.context, self._folder = name, context, folder
        self._build, self._predictable, self._built = build, predictable, False
        noted = noted_encoder(folder) if predictable else None
        self.encoder, self.identity = noted or self._start()
        few = context.device.type == "cpu" and self.encoder.preprocess.size >= _LARGE
        self.batch = _CPU_BATCH if few else BATCH
        self._store = Shards(_subfolder(folder, self.encoder, self.identity))

    def __call__(self, paths: Sequence[Path], samples: Sequence[Sample] = ()) -> Tensor:
        return self._store.rows(self.extract(paths, samples))

    def extract(self, paths: Sequence[Path], samples: Sequence[Sample] = ()) -> list[str]:
        """Compute the features that the cache lacks. Returns each image's key. A backbone that
        reads more than pixels needs the `samples` whose images these are."""
        pinned = list(map(self.context.pin, paths))
        keys, wanted = [image.digest for image in pinned], self.encoder.inputs
        inputs.require_samples(wanted, samples)
        if wanted.names:
            keys = [
                digest(k, inputs.identity(wanted, s)) for k, s in zip(keys, samples, strict=True)
            ]
        places = {key: place for place, key in enumerate(keys)}

        def compute(missing: Sequence[str]) -> Iterator[Rows]:
            groups = images.chunks(missing, self.batch)
            batches = self._decoded([[pinned[places[key]] for key in group] for group in groups])
            for group, pixels in zip(groups, batches, strict=True):
                own = [samples[places[key]] for key in group] if wanted.names else []
                yield group, self._forward(pixels, own)

        if not self._built and self._store.missing(places):
            self.encoder = self._as_noted(*self._start())
        with self.context.hardware.autocast():  # within one block, the weights are cast only once
            self._store.fill(places, compute, "Extracting features")
        return keys

    def _decoded(self, groups: Sequence[Sequence[images.Pinned]]) -> Iterator[Tensor]:
        """For a GPU, images are decoded while the backbone works. On a CPU the two take turns,
        since all of torch's threads would wait for the one that shares its core with a decoder."""
        size, method = self.encoder.preprocess.size, self.encoder.preprocess.interpolation
        if self.context.device.type != "cpu":
            yield from images.batches(groups, size, method)
            return
        for turn in images.chunks(groups, max(1, _TURN_PIXELS // (self.batch * size**2))):
            yield from list(images.batches(turn, size, method))

    def _start(self) -> tuple[Encoder, Identity]:
        encoder = self._build()
        identity = identify(encoder, self.name)
        if self._predictable:
            note_encoder(self._folder, encoder, identity)
        with blaming(f"The backbone {self.name!r}"):
            self.context.hardware.place(encoder.module, encoder.layout)
        self._built = True
        return encoder, identity

    def _as_noted(self, encoder: Encoder, identity: Identity) -> Encoder:
        if _subfolder(self._folder, encoder, identity) != self._store.folder:
            raise UserError(
                f"The backbone {self.name!r} has changed since its features were cached, perhaps "
                "because its weights were published again. Give the command again."
            )
        return encoder

    @torch.no_grad()
    def _forward(self, pixels: Tensor, samples: Sequence[Sample]) -> Tensor:
        # Kernels round differently at each batch size. With one size, an image's features do not
        # depend on which other images happened to be missing from the cache.
        who = f"The backbone {self.name!r}"
        with blaming(who, "backbone.size"):
            full = pixels[torch.arange(self.batch) % len(pixels)].to(self.context.device)
            batch = images.normalise(full, self.encoder.preprocess)
            batch = batch.contiguous(memory_format=layout_on(batch.device, self.encoder.layout))
            repeated = list(islice(cycle(samples), self.batch))
            beside = inputs.beside(self.encoder.inputs, repeated, self.context.device)
            output = self.encoder.module(batch, **beside)
        return checked(output, (self.batch, None), who)[: len(pixels)]


def feature_folder(
    backbone: ConfiguredPlugin[Backbone], job: KeyedJob | None, context: RunContext
) -> Path:
    """It stands for the backbone's options and code, its pre-training, and the hardware."""
    code = backbone.code().digest, code_digest(Extractor, Hardware, images.decode, inputs.beside)
    record = {name: value for name, value in backbone.record.items() if name != "framing"}
    key = digest(record, code, job and job.key, context.hardware.key)
    return context.cache.path("features", key)


def count_cached(folder: Path, keys: Sequence[str]) -> int:
    """How many images have features, if the weights are still those that were last used."""
    probes = sorted(folder.glob("*/probe.json"), key=lambda path: path.stat().st_mtime)
    missing = set(Shards(probes[-1].parent).missing(keys)) if probes else set(keys)
    return sum(key not in missing for key in keys)


def _subfolder(folder: Path, encoder: Encoder, identity: Identity) -> Path:
    prefix = digest(identity.weights, asdict(encoder.preprocess))[:16]
    with locked(folder / ".lock", "these features"):
        for path in sorted(folder.glob(f"{prefix}-*/probe.json")):
            if alike((read_json(path) or {}).get("sketch", ()), identity.sketch):
                with suppress(OSError):  # a read-only cache
                    path.touch()
                return path.parent
        home = folder / f"{prefix}-{digest(identity.sketch)[:16]}"
        write_json(home / "probe.json", {"sketch": identity.sketch})
        return home
