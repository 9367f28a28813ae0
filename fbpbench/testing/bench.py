"""The data that plugins are checked on."""

import tempfile
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import torch

from fbpbench.api import Backbone, Extra, Inputs, Part, Sample, Task, UserError
from fbpbench.config.plugins import ConfiguredPlugin, choose_one
from fbpbench.data.load import LoadedDataset, load_dataset, require_samples
from fbpbench.data.splits.protocols import Split, training_part
from fbpbench.hardware import Hardware
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest
from fbpbench.training.samples.inputs import supplied
from fbpbench.training.services.context import RunContext

CPU = Hardware(torch.device("cpu"), "fp32")

_COUNT = 80
# The drawn faces have neither, so they get them at random.
_ATTRIBUTES = {"gender": ("female", "male"), "ethnicity": ("asian", "caucasian")}


@dataclass
class Bench:
    scratch: Path
    data_dir: Path | None
    dataset: str
    _loaded: LoadedDataset | None = field(default=None)

    def cold(self) -> RunContext:
        return RunContext(CPU, Cache(Path(tempfile.mkdtemp(dir=self.scratch))))

    def loaded(self, choice: ConfiguredPlugin[Any]) -> LoadedDataset:
        """At most 80 samples of the dataset, with the labels that the plugin wants."""
        if self._loaded is None:
            self._loaded = self._demo(choice) if self.dataset == "demo" else self._real(choice)
        return self._loaded

    def samples_with(self, inputs: Inputs, choice: ConfiguredPlugin[Any]) -> list[Sample]:
        split = Split(1, self.loaded(choice).data.samples, (), 0)
        return list(supplied(split, inputs, choice.title).train)

    def parts(self, choice: ConfiguredPlugin[Any], accepts: Callable[[Part], object]) -> list[Part]:
        """One for each task that the data have labels for, and that the plugin does not refuse."""
        data, parts, refusals = self.loaded(choice).data, [], []
        for task in get_args(Task):
            if any((s.score if task == "regression" else s.label) is None for s in data.samples):
                continue
            part = training_part(Split(1, deepcopy(data.samples), (), 0), data.scale, task)
            part = replace(part, samples=list(part.samples))
            try:
                accepts(part)
                parts.append(part)
            except UserError as error:
                refusals.append(error)
        if not parts:
            raise refusals[0] if refusals else UserError("Not every sample has a label.")
        return parts

    def _demo(self, choice: ConfiguredPlugin[Any]) -> LoadedDataset:
        source = choose_one("dataset", "demo", "demo", {"dataset.n_samples": _COUNT}).plugin
        wanted = frozenset(get_args(Extra))
        loaded = load_dataset("demo", source, self.data_dir, wanted, self.cold().cache)
        inputs, random = _inputs(choice), torch.Generator().manual_seed(0)
        samples = []
        for sample in loaded.data.samples:
            drawn = {
                name: values[int(torch.randint(len(values), (), generator=random))]
                for name, values in {**_ATTRIBUTES, **inputs.attributes}.items()
            }
            points = (64 * torch.rand(inputs.landmarks, 2, generator=random)).tolist()
            landmarks = tuple(map(tuple, points)) or None
            samples.append(
                replace(sample, subgroups={**sample.subgroups, **drawn}, landmarks=landmarks)
            )
        return replace(loaded, data=replace(loaded.data, samples=samples))

    def _real(self, choice: ConfiguredPlugin[Any]) -> LoadedDataset:
        source, wanted = (
            choose_one("dataset", self.dataset, "demo", ()).plugin,
            choice.plugin.wants(),
        )
        if _inputs(choice).landmarks:
            wanted |= {"landmarks"}
        loaded = load_dataset(self.dataset, source, self.data_dir, wanted, Cache.default())
        require_samples(loaded.data)
        some = sorted(loaded.data.samples, key=lambda sample: digest(sample.id))[:_COUNT]
        return replace(loaded, data=replace(loaded.data, samples=some))


def _inputs(choice: ConfiguredPlugin[Any]) -> Inputs:
    return choice.plugin.inputs() if isinstance(choice.plugin, Backbone) else Inputs()
