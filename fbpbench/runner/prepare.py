"""A configuration met with its data: splits, seeds and id. Every refusal happens here."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from fbpbench import progress
from fbpbench.api import Dataset, Extra, Part, Plan, UserError
from fbpbench.config.resolve import Config, ConfiguredPlugin, Request, path_of
from fbpbench.data import duplicates
from fbpbench.data.load import LoadedDataset, load_dataset, require_usable
from fbpbench.data.splits import Split, Splits, make_splits, require_target, training_part
from fbpbench.errors import blaming, indented_list
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest
from fbpbench.storage.provenance import package_digest
from fbpbench.training import checkpoints
from fbpbench.training.backbones import Encoders
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware


@dataclass(frozen=True)
class Fold:
    split: Split
    part: Part
    plan: Plan


@dataclass(frozen=True)
class Experiment:
    config: Config
    loaded: LoadedDataset
    splits: Splits
    folds: list[Fold]
    seeds: range
    context: RunContext

    @cached_property
    def fingerprint(self) -> str:
        return self.splits.fingerprint(self.config.request.task, self.loaded.data.scale)

    @cached_property
    def config_record(self) -> dict[str, Any]:
        record = self.config.record() | {"seeds": len(self.seeds)}
        if split_file := path_of(self.config.request.split_file):
            record["split_file"] = split_file.name
        return record

    @cached_property
    def id(self) -> str:
        """Readable, and ending in a hash of the configuration, the images and all their labels."""
        samples = [
            (s.id, self.loaded.digests[s.id], s.score, s.label, s.histogram, dict(s.subgroups))
            for s in self.loaded.data.samples
        ]
        data = samples, dict(self.loaded.groups), repr(self.loaded.data.scale), self.fingerprint
        names = [choice.name for choice in self.config.choices.values()]
        words = [*names, self.config.request.task[:3], self.config.protocol.replace(":", "to")]
        readable = "_".join(re.sub(r"[^a-z0-9]+", "-", word.lower()) for word in words)
        return f"{readable}_{digest(self.config_record, data)[:8]}"

    @cached_property
    def sources(self) -> dict[str, str]:
        plugins = {kind: choice.source for kind, choice in self.config.choices.items()}
        plugins["harness"] = package_digest("fbpbench")
        if auxiliaries := self.context.auxiliaries.values():
            plugins["auxiliary"] = digest([auxiliary.digest for auxiliary in auxiliaries])
        return {name: value[:16] for name, value in plugins.items()}

    def data_record(self) -> dict[str, Any]:
        data = self.loaded.data
        return {
            "n_samples": len(data.samples),
            "images": digest(sorted(self.loaded.digests.values()))[:16],
            "split_source": self.splits.source,
            "labels_read": sorted(self.config.wanted),
            "score_range": data.scale.score_range,
            "class_names": data.scale.class_names,
            "credit": data.credit,
            "synthetic": data.synthetic,
            "near_identical_pairs_across_splits": sum(map(self.splits.crosses, self.loaded.near)),
            "corpora": {path.name: c.record() for path, c in self.context.corpora.items()},
            "auxiliary": {n: a.record() for (n, _), a in self.context.auxiliaries.items()},
            "skipped": [
                {"image": None if data.anonymise else p.image, "row": p.row, "kind": p.kind}
                | {"known": p.known}
                for p in data.problems
                if not (p.known and p.image in self.loaded.digests)
            ],
        }


def split_data(
    request: Request, dataset: ConfiguredPlugin[Dataset], wanted: frozenset[Extra], cache: Cache
) -> tuple[LoadedDataset, Splits]:
    checked = load_dataset(dataset.name, dataset.plugin, path_of(request.data_dir), wanted, cache)
    require_usable(checked.data, dataset.plugin.skip_bad)
    splits = make_splits(checked, request.chosen_protocol, path_of(request.split_file))
    if dropped := sum(split.n_dropped for split in splits.splits):
        progress.note(
            f"{dropped} images are left out of training where a copy of them, or the same person, "
            "is tested."
        )
    if crossing := sum(map(splits.crosses, checked.near)):
        progress.note(
            f"Pairs of near-identical images that cross the {splits.source} split: {crossing}. "
            "The split is used as it is; `fbpbench data check` lists them."
        )
    return checked, splits


def prepare(config: Config) -> Experiment:
    request, cache, dataset = config.request, Cache.default(), config.dataset
    hardware = Hardware.choose(request.device, config.train.precision)
    checked, splits = split_data(request, dataset, config.wanted, cache)
    require_target(checked, dataset.name, dataset.plugin, request.task)
    digests = {sample.image: checked.digests[sample.id] for sample in checked.data.samples}
    guarded = list(checked.signatures.values())
    context = RunContext(hardware, cache, digests, guarded, dataset.plugin.skip_bad)
    models = [member.plugin.saved_weights() for member in config.backbone.members]
    for saved in filter(None, [*models, config.augmenter.plugin.saved_weights()]):
        _require_unseen(saved, checked, splits)

    folds = []
    for split in splits.splits:
        part = training_part(split, checked.data.scale, request.task)
        with blaming(config.head.title):
            config.head.plugin.check(part)
        with blaming(config.augmenter.title):
            folds.append(Fold(split, part, config.augmenter.plugin.plan(part, context)))
    seeds = range(request.seeds or (1 if len(folds) > 1 else 5))
    for member in config.backbone.members:
        Encoders(member, context).job(folds[0].part.samples)  # reads its corpus, or refuses it
    return Experiment(config, checked, splits, folds, seeds, context)


def _require_unseen(saved: Path, checked: LoadedDataset, splits: Splits) -> None:
    """A model may have seen a split's own training images, as one trained in the run would."""
    seen, leaked = set(checkpoints.load(saved).seen), list[str]()
    for split in splits.splits:
        others = list(seen - {checked.signatures[sample.id] for sample in split.train})
        found = duplicates.among([checked.signatures[sample.id] for sample in split.test], others)
        leaked += [sample.id for sample in compress(split.test, found)]
    if leaked:
        raise UserError(
            f"{saved} was trained on {len(leaked)} of the test images, or on near copies:"
            f"{indented_list(leaked, 5)}\nTrain it on this split's training part alone, "
            "or with --exclude and the dataset's folder."
        )
