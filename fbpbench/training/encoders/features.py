"""A frozen backbone's features, cached for each image."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from fbpbench import progress
from fbpbench.api import Backbone, Encoder, Preprocess, Sample, UserError
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.data.images import decoding
from fbpbench.errors import blaming
from fbpbench.hardware import Hardware, layout_on
from fbpbench.imports import importing
from fbpbench.storage import tensors
from fbpbench.storage.cache import locked
from fbpbench.storage.files import digest, read_json, write_json
from fbpbench.storage.provenance.code import code_digest
from fbpbench.storage.provenance.stamp import alike
from fbpbench.storage.shards import SHARD_ROWS, Rows, Shards
from fbpbench.training.encoders.probe import Identity, identify
from fbpbench.training.outputs import checked
from fbpbench.training.samples import inputs
from fbpbench.training.services.context import RunContext
from fbpbench.training.services.jobs import KeyedJob

BATCH = 32
_CPU_BATCH, _LARGE = 8, 200  # a few large images stay in the processor's cache, which is faster
_TURN_PIXELS = 2**23  # how many a CPU decodes at a turn
_NAME = "encoder.safetensors"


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
        self.store = Shards(subfolder(folder, self.encoder, self.identity))

    def __call__(self, paths: Sequence[Path], samples: Sequence[Sample] = ()) -> Tensor:
        return self.store.rows(self.extract(paths, samples))

    @property
    def format(self) -> decoding.Format:
        return self.encoder.preprocess.size, self.encoder.preprocess.interpolation

    def extract(
        self,
        paths: Sequence[Path],
        samples: Sequence[Sample] = (),
        resize: decoding.Resize = decoding.resized,
    ) -> list[str]:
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
            groups = decoding.chunks(missing, self.batch)
            files = [[pinned[places[key]] for key in group] for group in groups]
            for group, pixels in zip(groups, self._decoded(files, resize), strict=True):
                own = [samples[places[key]] for key in group] if wanted.names else []
                yield group, self._forward(pixels, own)

        if not self._built and self.store.missing(places):
            self.encoder = self._as_noted(*self._start())
        with self.context.hardware.autocast():  # within one block, the weights are cast only once
            self.store.fill(places, compute, "Extracting features")
        return keys

    def _decoded(
        self, groups: Sequence[Sequence[decoding.Pinned]], resize: decoding.Resize
    ) -> Iterator[Tensor]:
        """For a GPU, images are decoded while the backbone works. On a CPU the two take turns,
        since all of torch's threads would wait for the one that shares its core with a decoder."""
        size, method = self.format
        if self.context.device.type != "cpu":
            yield from decoding.batches(groups, size, method, resize)
            return
        for turn in decoding.chunks(groups, max(1, _TURN_PIXELS // (self.batch * size**2))):
            yield from list(decoding.batches(turn, size, method, resize))

    def _start(self) -> tuple[Encoder, Identity]:
        with importing():
            encoder = self._build()
        identity = identify(encoder, self.name)
        if self._predictable:
            note_encoder(self._folder, encoder, identity)
        with blaming(f"The backbone {self.name!r}"):
            self.context.hardware.place(encoder.module, encoder.layout)
        self._built = True
        return encoder, identity

    def _as_noted(self, encoder: Encoder, identity: Identity) -> Encoder:
        if subfolder(self._folder, encoder, identity) != self.store.folder:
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
            batch = decoding.normalise(full, self.encoder.preprocess)
            batch = batch.contiguous(memory_format=layout_on(batch.device, self.encoder.layout))
            repeated = list(islice(cycle(samples), self.batch))
            beside = inputs.annotations_of(self.encoder.inputs, repeated, self.context.device)
            output = self.encoder.module(batch, **beside)
        return checked(output, (self.batch, None), who)[: len(pixels)]


def extract_together(work: Sequence[tuple[Extractor, Sequence[Path]]]) -> None:
    """The backbones take turns at a shard's worth of images, so that each is decoded only once."""
    lacking: dict[decoding.Pinned, list[Extractor]] = defaultdict(list)
    for extractor, paths in work:
        pinned = {image.digest: image for image in map(extractor.context.pin, paths)}
        for key in extractor.store.missing(pinned):
            lacking[pinned[key]].append(extractor)
    shared = [image for image, extractors in lacking.items() if len(extractors) > 1]
    with progress.bar("Extracting the backbones' features", len(shared)) as advance:
        for images in decoding.chunks(shared, SHARD_ROWS):
            resize = decoding.resizing_once({i: [e.format for e in lacking[i]] for i in images})
            for extractor, _ in work:
                own = [cast(Path, image.file) for image in images if extractor in lacking[image]]
                extractor.extract(own, resize=resize)
            advance(len(images))
    for extractor, paths in work:
        extractor.extract(paths)


@dataclass(frozen=True)
class StoredFeatures:
    """Features (N, D) that stay in the cache. Indexing by row numbers reads those rows."""

    columns: Sequence[tuple[Shards, Sequence[str]]]
    """For each backbone and view, its store and the key of each row."""

    def __len__(self) -> int:
        return len(self.columns[0][1])

    def __getitem__(self, rows: Tensor) -> Tensor:
        parts = [store.rows([keys[n] for n in rows.tolist()]) for store, keys in self.columns]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def feature_folder(
    backbone: ConfiguredPlugin[Backbone], job: KeyedJob | None, context: RunContext
) -> Path:
    """It stands for the backbone's options and code, its pre-training, and the hardware."""
    code = (
        backbone.code().digest,
        code_digest(Extractor, Hardware, decoding.decode, inputs.annotations_of),
    )
    record = {name: value for name, value in backbone.record.items() if name != "framing"}
    key = digest(record, code, job and job.key, context.hardware.key)
    return context.cache.path("features", key)


def count_cached(folder: Path, keys: Sequence[str]) -> int:
    """How many images have features, if the weights are still those that were last used."""
    probes = sorted(folder.glob("*/probe.json"), key=lambda path: path.stat().st_mtime)
    missing = set(Shards(probes[-1].parent).missing(keys)) if probes else set(keys)
    return sum(key not in missing for key in keys)


def subfolder(folder: Path, encoder: Encoder, identity: Identity) -> Path:
    """Where the rows of these weights lie, for this result of the probe."""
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
