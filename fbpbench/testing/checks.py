"""What each kind of plugin must keep to, as checks."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import torch
from torch import Tensor

from fbpbench.api import (
    Augmenter,
    Backbone,
    BatchAugmenter,
    Dataset,
    Encoder,
    Extra,
    Fit,
    Head,
    Labels,
    Part,
    UserError,
)
from fbpbench.config.methods import find_method
from fbpbench.config.plugins import ConfiguredPlugin
from fbpbench.config.registry import discover
from fbpbench.config.request import Request, Settings
from fbpbench.config.resolve import resolve, train_options_for
from fbpbench.data.images import decoding
from fbpbench.data.load import describe, load_dataset
from fbpbench.errors import indented_list
from fbpbench.storage import tensors
from fbpbench.storage.files import content_digest
from fbpbench.testing.bench import CPU, Bench
from fbpbench.training.encoders.build import build_encoder, load_weights
from fbpbench.training.encoders.parts import flatten_parts
from fbpbench.training.encoders.probe import close
from fbpbench.training.frozen import HeadFitter
from fbpbench.training.model_files import Model, load_model, save_model
from fbpbench.training.outputs import checked
from fbpbench.training.samples.augment import extra_samples
from fbpbench.training.samples.crops import transformed
from fbpbench.training.samples.inputs import annotations_of
from fbpbench.training.samples.training_set import training_set
from fbpbench.training.services.context import RunContext

Finding = tuple[str, str | None]
"""A claim, and what is wrong if it does not hold."""

_SIX = torch.arange(6)
_BRIEF = {"epochs": 5}  # the claims are about how a head behaves, not how well it learns
_SAME_SEED = "gives the same output for the same seed"
_TWICE = "two tries differ; draw only from the global generators, or from the seed"


def method_findings(name: str, settings: Settings) -> Iterator[Finding]:
    """A method's plugins have checks of their own. This shows that its recipes name real ones."""
    for preset in find_method(name, discover()).recipes:
        fault = None
        try:
            resolve(Request(method=name, preset=preset, set=settings))
        except UserError as error:
            fault = str(error)
        yield f"{preset}: names plugins and options that exist, and go together", fault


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
    inputs = choice.plugin.inputs()
    train = bench.samples_with(inputs, choice)

    def trained(context: RunContext) -> Encoder:
        job = choice.plugin.pretraining([sample.image for sample in train], context)
        return build_encoder(choice, context.jobs.keyed(job) if job else None, 0, context)

    first, second = trained(bench.cold()), trained(bench.cold())
    preprocess = first.preprocess
    (pixels,) = decoding.batches(
        [[s.image for s in train[:6]]], preprocess.size, preprocess.interpolation
    )
    batch = decoding.normalise(pixels, preprocess).contiguous(memory_format=first.layout)

    @torch.no_grad()
    def features(module: torch.nn.Module, given: Tensor, rows: Tensor = _SIX) -> Tensor:
        more = annotations_of(inputs, [train[row] for row in rows.tolist()], CPU.device)
        return checked(module.eval()(given, **more), (len(given), None), choice.title)

    yield from _row_by_row(partial(features, first.module), batch)
    expected = features(first.module, batch.clone())
    yield _claim(_SAME_SEED, close(expected, features(second.module, batch.clone())), _TWICE)
    with CPU.seeded("another start"):
        blank = choice.plugin.blank()
    flatten_parts(blank.module)
    load_weights(blank, first.module.state_dict(), "Its own state_dict")
    restored = close(expected, features(blank.module, batch.clone()))
    yield _claim(
        "is restored by its state_dict", restored, "keep every tensor as a parameter or buffer"
    )


def _augmenter(choice: ConfiguredPlugin[Any], bench: Bench) -> Iterator[Finding]:
    if isinstance(choice.plugin, Augmenter):
        yield from _adding(choice, bench)
    if isinstance(choice.plugin, BatchAugmenter):
        yield from _transforming(choice, bench)


def _transforming(choice: ConfiguredPlugin[BatchAugmenter], bench: Bench) -> Iterator[Finding]:
    for part in bench.parts(choice, lambda part: None):
        everything = training_set(part, (), bench.loaded(choice).groups, 0).labels
        labels = everything.map(lambda tensor: tensor[_SIX])
        (pixels,) = decoding.batches([[s.image for s in part.samples[:6]]], 32, "bicubic")
        tries = []
        for _ in range(2):
            with CPU.seeded("transform"):
                tries.append(transformed(choice, pixels / 255, deepcopy(labels)))
        batch, task = tries[0][0], part.task
        in_range = bool(((batch > -1e-4) & (batch < 1 + 1e-4)).all())
        yield _claim(f"{task}: keeps the pixels between 0 and 1", in_range, "some lie outside")
        yield _claim(f"{task}: {_SAME_SEED}", _contents(*tries[0]) == _contents(*tries[1]), _TWICE)


def _adding(choice: ConfiguredPlugin[Augmenter], bench: Bench) -> Iterator[Finding]:
    contexts, files = (bench.cold(), bench.cold()), bench.loaded(choice).digests
    for part in bench.parts(choice, lambda part: choice.plugin.plan(part, contexts[0])):
        before = deepcopy(part.samples)
        tries = []
        for context in contexts:
            with CPU.seeded("augmenter"):
                extra = extra_samples(choice, part, 1, context)
            tries.append([(s.score, s.label, decoding.decode(s.image).tobytes()) for s in extra])
        task, planned = part.task, choice.plugin.plan(part, context).n_samples
        yield f"{task}: adds readable images, with labels in range", None
        yield _claim(
            f"{task}: adds what it planned", len(extra) == planned, f"{len(extra)}, not {planned}"
        )
        yield _claim(f"{task}: {_SAME_SEED}", tries[0] == tries[1], _TWICE)
        whole = all(content_digest(sample.image) == files[sample.id] for sample in part.samples)
        whole = whole and part.samples == before
        yield _claim(
            f"{task}: leaves its inputs unchanged", whole, "it changed a sample or an image"
        )


def _head(choice: ConfiguredPlugin[Head], bench: Bench) -> Iterator[Finding]:
    for part in bench.parts(choice, choice.plugin.check):
        yield from (
            (f"{part.task}: {claim}", fault) for claim, fault in _head_on(part, choice, bench)
        )


def _head_on(part: Part, choice: ConfiguredPlugin[Head], bench: Bench) -> Iterator[Finding]:
    data = training_set(part, (), bench.loaded(choice).groups, 0)
    labels = data.labels
    noise = torch.randn(len(part.samples), 12, generator=torch.Generator().manual_seed(0))
    features = noise + labels.target[:, None]
    fitter = HeadFitter(choice, train_options_for(choice, "frozen", "demo", {}, _BRIEF)[0], CPU)
    given = deepcopy((features, labels))
    first, second = (fitter.fit(*inputs, data.inner, 0)[0] for inputs in (given, deepcopy(given)))

    def predict(fit: Fit, inputs: Tensor, rows: Tensor | None = None) -> Tensor:
        return fitter.predict(fit, inputs, part.task, part.scale)

    whole = _contents(*given) == _contents(features, labels)
    yield _claim("leaves the training data unchanged", whole, "clone a tensor before changing it")
    yield from _row_by_row(partial(predict, first), features[:6])
    expected = predict(first, features.clone())
    yield _claim(_SAME_SEED, close(expected, predict(second, features.clone())), _TWICE)
    file = bench.scratch / "model.safetensors"
    save_model(file, Model(first, part.scale, (), None), {})
    again = predict(load_model(file).fit, features.clone())
    yield _claim("predicts the same once saved and loaded", close(expected, again), "they differ")


def _row_by_row(function: Callable[[Tensor, Tensor], Tensor], inputs: Tensor) -> Iterator[Finding]:
    """The function takes some of the six inputs, and their row numbers."""
    given = inputs.clone()
    together = function(given, _SIX)
    yield "returns finite values of the right shape", None
    yield _claim("leaves its input unchanged", given.equal(inputs), "clone it before changing it")
    alone = torch.cat([function(inputs[row].clone(), row) for row in _SIX.split(1)])
    yield _claim(
        "is independent of the batch", close(together, alone), "a row changes when it is alone"
    )
    turned = function(inputs.flip(0), _SIX.flip(0)).flip(0)
    yield _claim(
        "is independent of the order", close(together, turned), "a row changes with its place"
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


CHECKS: Mapping[str, Callable[[ConfiguredPlugin[Any], Bench], Iterator[Finding]]] = {
    "dataset": _dataset,
    "backbone": _backbone,
    "augmenter": _augmenter,
    "head": _head,
}
