"""What each kind of plugin must keep to, as checks."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from fbpbench.api import (
    Augmenter,
    Backbone,
    Dataset,
    Extra,
    Fit,
    Head,
    Labels,
    Part,
    Task,
    UserError,
)
from fbpbench.config.resolve import ConfiguredPlugin, choose_one, train_options_for
from fbpbench.data import images
from fbpbench.data.load import LoadedDataset, describe, load_dataset
from fbpbench.errors import indented_list
from fbpbench.storage import tensors
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest
from fbpbench.training import frozen, model_files
from fbpbench.training.augment import extra_samples
from fbpbench.training.backbones import Encoders, load_weights
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware
from fbpbench.training.labels import inner_splits, label_tensors
from fbpbench.training.outputs import checked, prediction_shape

Finding = tuple[str, str | None]
"""A claim, and what is wrong if it does not hold."""

_CPU = Hardware(torch.device("cpu"), "fp32")
_SAME_SEED = "gives the same output for the same seed"
_TWICE = "two tries differ; draw only from torch's global generator, or from the seed"


@dataclass(frozen=True)
class Bench:
    scratch: Path
    data_dir: Path | None

    def cold(self) -> RunContext:
        return RunContext(_CPU, Cache(Path(tempfile.mkdtemp(dir=self.scratch))), {})

    @cached_property
    def demo(self) -> LoadedDataset:
        dataset = choose_one("dataset", "demo", "demo", {"dataset.n_samples": 80})
        return load_dataset(
            "demo", dataset.plugin, None, frozenset(get_args(Extra)), self.cold().cache
        )

    def parts(self, accepts: Callable[[Part], object]) -> list[Part]:
        """One for each task that the plugin does not refuse."""
        parts, refusals = [], []
        for task in get_args(Task):
            part = Part(deepcopy(self.demo.data.samples), self.demo.data.scale, task)
            try:
                accepts(part)
                parts.append(part)
            except UserError as error:
                refusals.append(error)
        if not parts:
            raise refusals[0]
        return parts


def _dataset(choice: ConfiguredPlugin[Dataset], bench: Bench) -> Iterator[Finding]:
    before = bench.data_dir and bench.data_dir.exists() and content_digest(bench.data_dir)
    first, second = (
        load_dataset(
            choice.name,
            choice.plugin,
            bench.data_dir,
            frozenset(get_args(Extra)),
            bench.cold().cache,
        )
        for _ in range(2)
    )
    bad = [describe(problem) for problem in first.data.problems if not problem.known]
    yield "has readable images, and labels in range", indented_list(bad) if bad else None
    samples = first.data.samples
    labelled = any(all(getattr(s, key) is not None for s in samples) for key in ("score", "label"))
    yield _claim(
        "gives every sample a score, or every sample a class",
        bool(samples) and labelled,
        "it does not",
    )
    rows = [
        [(replace(s, image=Path()), a.digests[s.id]) for s in a.data.samples]
        for a in (first, second)
    ]
    yield _claim("gives the same samples every time", rows[0] == rows[1], "two loads differ")
    if bench.data_dir:
        yield _claim(
            "leaves its folder unchanged",
            content_digest(bench.data_dir) == before,
            "it wrote there",
        )


def _backbone(choice: ConfiguredPlugin[Backbone], bench: Bench) -> Iterator[Finding]:
    train = bench.demo.data.samples
    first, second = (Encoders(choice, bench.cold()).fresh(train, 0) for _ in range(2))
    preprocess = first.preprocess
    (pixels,) = images.batches(
        [[s.image for s in train[:6]]], preprocess.size, preprocess.interpolation
    )
    batch = images.normalise(pixels, preprocess).contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def features(module: torch.nn.Module, inputs: Tensor) -> Tensor:
        return checked(module.eval()(inputs), (len(inputs), None), choice.title)

    yield from _row_by_row(partial(features, first.module), batch)
    expected = features(first.module, batch.clone())
    yield _claim(_SAME_SEED, _close(expected, features(second.module, batch.clone())), _TWICE)
    with _CPU.seeded("another start"):
        blank = choice.plugin.blank()
    load_weights(blank, first.module.state_dict(), "Its own state_dict")
    restored = _close(expected, features(blank.module, batch.clone()))
    yield _claim(
        "is restored by its state_dict", restored, "keep every tensor as a parameter or buffer"
    )


def _augmenter(choice: ConfiguredPlugin[Augmenter], bench: Bench) -> Iterator[Finding]:
    contexts, files = (bench.cold(), bench.cold()), bench.demo.digests
    for part in bench.parts(lambda part: choice.plugin.plan(part, contexts[0])):
        tries = []
        for context in contexts:
            with _CPU.seeded("augmenter"):
                extra = extra_samples(choice.plugin, choice.name, part, 1, context)
            tries.append([(s.score, s.label, images.decode(s.image).tobytes()) for s in extra])
        task, planned = part.task, choice.plugin.plan(part, context).n_samples
        yield f"{task}: adds readable images, with labels in range", None
        yield _claim(
            f"{task}: adds what it planned", len(extra) == planned, f"{len(extra)}, not {planned}"
        )
        yield _claim(f"{task}: {_SAME_SEED}", tries[0] == tries[1], _TWICE)
        whole = all(content_digest(sample.image) == files[sample.id] for sample in part.samples)
        whole = whole and part.samples == bench.demo.data.samples
        yield _claim(
            f"{task}: leaves its inputs unchanged", whole, "it changed a sample or an image"
        )


def _head(choice: ConfiguredPlugin[Head], bench: Bench) -> Iterator[Finding]:
    for part in bench.parts(choice.plugin.check):
        yield from (
            (f"{part.task}: {claim}", fault) for claim, fault in _head_on(part, choice, bench)
        )


def _head_on(part: Part, choice: ConfiguredPlugin[Head], bench: Bench) -> Iterator[Finding]:
    labels = label_tensors(part, (), bench.demo.groups)
    noise = torch.randn(len(part.samples), 12, generator=torch.Generator().manual_seed(0))
    features = noise + labels.target[:, None]
    splits = inner_splits(part, labels, bench.demo.groups, 0)
    recipe, _ = train_options_for(choice, "frozen", "demo", {})
    fitter = frozen.Fitter(choice.plugin, choice.name, recipe, 0, _CPU)
    given = deepcopy((features, labels))

    def fitted(x: Tensor, y: Labels) -> Fit:
        # The whole is not copied, so a head that changes it is found out.
        return fitter.fit(lambda rows: x if len(rows) == len(x) else x[rows], y, *splits).fit

    first, second = (fitted(*inputs) for inputs in (given, deepcopy(given)))

    def predict(fit: Fit, inputs: Tensor) -> Tensor:
        output = frozen.predict(choice.plugin, fit, inputs, part.task, part.scale)
        return checked(output, prediction_shape(len(inputs), part.task, part.scale), choice.title)

    whole = _contents(*given) == _contents(features, labels)
    yield _claim("leaves the training data unchanged", whole, "clone a tensor before changing it")
    yield from _row_by_row(partial(predict, first), features[:6])
    expected = predict(first, features.clone())
    yield _claim(_SAME_SEED, _close(expected, predict(second, features.clone())), _TWICE)
    model_files.save(bench.scratch, 1, 0, model_files.Model(first, part.scale, (), {}))
    again = predict(model_files.load(bench.scratch, 1, 0).fit, features.clone())
    yield _claim("predicts the same once saved and loaded", _close(expected, again), "they differ")


def _row_by_row(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Iterator[Finding]:
    given = inputs.clone()
    together = function(given)
    yield "returns finite values of the right shape", None
    yield _claim("leaves its input unchanged", given.equal(inputs), "clone it before changing it")
    alone = torch.cat([function(row.clone()) for row in inputs.split(1)])
    yield _claim(
        "is independent of the batch", _close(together, alone), "a row changes when it is alone"
    )
    turned = function(inputs.flip(0)).flip(0)
    yield _claim(
        "is independent of the order", _close(together, turned), "a row changes with its place"
    )


def _contents(features: Tensor, labels: Labels) -> str:
    found = [features]

    def collect(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    labels.map(collect)
    return tensors.state_digest({str(n): tensor for n, tensor in enumerate(found)})


def _claim(claim: str, holds: bool, fault: str) -> Finding:
    return claim, None if holds else fault


def _close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool((first - second).norm() <= 1e-4 * first.norm())


CHECKS: Mapping[str, Callable[[ConfiguredPlugin[Any], Bench], Iterator[Finding]]] = {
    "dataset": _dataset,
    "backbone": _backbone,
    "augmenter": _augmenter,
    "head": _head,
}
