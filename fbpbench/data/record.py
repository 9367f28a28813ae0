"""All that a result says which follows from its predictions and the labels. A run writes it, and
`verify` derives it again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from fbpbench.api import Extra, Task, UserError
from fbpbench.data.load import LoadedDataset
from fbpbench.data.reliability import reliability
from fbpbench.data.splits.deal import deal
from fbpbench.data.splits.protocols import Split, Splits, thinned
from fbpbench.errors import indented_list
from fbpbench.results.predictions import Predictions
from fbpbench.results.result import Result
from fbpbench.results.schema import (
    PREDICTIONS,
    SCHEMA,
    Answer,
    ConfigRecord,
    DataRecord,
    Scores,
    SplitRecord,
    run_id,
)
from fbpbench.results.statistics.bootstrap import Bootstrap, TestPart, bootstrap
from fbpbench.results.statistics.means import summarise, summarise_validation
from fbpbench.results.statistics.scoring import MIN_IMAGES, Scorer, needs_pooling
from fbpbench.storage.files import digest

_N_BLOCKS = 20

Answers = Mapping[tuple[int, int], Sequence[Answer]]
"""By seed and fold, the predictions in the order of the test samples."""


@dataclass(frozen=True)
class GroundTruth:
    dataset: LoadedDataset
    splits: Splits
    _fingerprints: dict[Task, str] = field(default_factory=dict, init=False, compare=False)

    def answers(self, result: Result) -> Answers:
        """By seed and fold, the run's predictions in the order of the test samples."""
        answers: dict[tuple[int, int], Sequence[Answer]] = {}
        classes = self.dataset.data.scale.class_names
        for (seed, fold), given in result.predictions_by_split().items():
            names = [self.dataset.public(sample.id) for sample in self.split(fold).test]
            faults = [f"{name} is missing" for name in names if name not in given]
            faults += [f"{name} is not a test image" for name in sorted(given.keys() - set(names))]
            odd = {value for value in given.values() if isinstance(value, str)} - set(classes)
            if faults := faults + [f"{name!r} is not a class" for name in sorted(odd)]:
                raise UserError(
                    f"{result.folder / PREDICTIONS} does not fit seed {seed}, fold {fold}:"
                    f"{indented_list(faults)}"
                )
            answers[seed, fold] = [given[name] for name in names]
        return answers

    def split(self, fold: int) -> Split:
        return self.splits.splits[fold - 1]

    def trained_split(self, fold: int, config: ConfigRecord) -> Split:
        """The split, with only the share of its training part that a run was given."""
        if config.get("origin") == "cross-dataset":
            return self.split(fold)
        fraction = config.get("train_fraction", 1)
        return thinned(self.split(fold), self.dataset, config["task"], fraction)

    def fingerprint(self, task: Task) -> str:
        if task not in self._fingerprints:
            self._fingerprints[task] = self.splits.fingerprint(task, self.dataset.data.scale)
        return self._fingerprints[task]

    def run_id(self, config: ConfigRecord) -> str:
        return run_id(config, _data_in_id(self.dataset, self.fingerprint(config["task"])))

    def scores(self, config: ConfigRecord, fold: int, answers: Sequence[Answer]) -> Scores:
        scorer = Scorer.of(config, self.dataset.data.scale)
        return scorer.split(answers, self.split(fold).test, self.pooled)

    @property
    def pooled(self) -> bool:
        return needs_pooling([split.test for split in self.splits.splits])

    def record(
        self,
        config: ConfigRecord,
        answers: Answers,
        splits: list[SplitRecord],
        labels_read: Iterable[Extra],
    ) -> dict[str, Any]:
        """Those keys of result.json."""
        dataset, tests = self.dataset, [split.test for split in self.splits.splits]
        scorer = Scorer.of(config, dataset.data.scale)
        data = data_record(dataset, self.splits)
        data |= {"labels_read": sorted(labels_read), "raters": self._raters()}
        found = {
            "schema": SCHEMA,
            "id": self.run_id(config),
            "config": config,
            "fingerprint": self.fingerprint(scorer.task),
            "metrics": scorer.pooled(answers, tests) if self.pooled else summarise(splits),
            "pooled": self.pooled,
            "blocks": scorer.blocks(
                answers, tests[0], deal_blocks(dataset, self.splits, scorer.task)
            ),
            "without_copies": scorer.without_copies(answers, tests, self._copied_tests()),
            "validation": summarise_validation(splits),
            "data": TypeAdapter(DataRecord).validate_python(data),
            "splits": splits,
        }
        if config.get("origin") == "cross-dataset":
            found["intervals"] = self._intervals(scorer, answers[0, 1])
        return found

    def by_image(self, answers: Answers) -> Predictions:
        """The answers under the names that result files give the test images."""
        names = {s.fold: [self.dataset.public(t.id) for t in s.test] for s in self.splits.splits}
        return {key: dict(zip(names[key[1]], answers[key], strict=True)) for key in sorted(answers)}

    def bootstrap(self, a: Result, b: Result, metric: str) -> Bootstrap:
        """The bootstrap of A minus B."""
        seeds = range(min(a.config["seeds"], b.config["seeds"]))
        scorer, parts = Scorer(a.config["task"], self.dataset.data.scale), []
        answers = self.answers(a), self.answers(b)
        for split in self.splits.splits:
            ours, theirs = (
                [scorer.numbers(run[seed, split.fold], split.test) for seed in seeds]
                for run in answers
            )
            groups = [self.dataset.groups[sample.id] for sample in split.test]
            predicted = (np.stack([values for values, _ in run]) for run in (ours, theirs))
            parts.append(TestPart(ours[0][1], groups, *predicted))
        return bootstrap(parts, metric)

    def _raters(self) -> dict[str, Any] | None:
        """The raters' agreement on the images that the splits use."""
        used = [sample for sample in self.dataset.data.samples if sample.id in self.splits.folds]
        found = reliability(replace(self.dataset.data, samples=used))
        return asdict(found) if found else None

    def _copied_tests(self) -> set[str]:
        """The test images that have a copy in their training part."""
        found, groups = set[str](), self.dataset.groups
        for split in self.splits.splits:
            trained = {groups[sample.id] for sample in split.train}
            found.update(sample.id for sample in split.test if groups[sample.id] in trained)
        return found

    def _intervals(self, scorer: Scorer, answers: Sequence[Answer]) -> dict[str, list[float]]:
        """For each metric of one set of predictions on one split, its 95% interval."""
        test, found = self.split(1).test, {}
        predicted, rated = scorer.numbers(answers, test)
        groups = [self.dataset.groups[sample.id] for sample in test]
        for name in scorer.names if len(set(groups)) >= MIN_IMAGES else ():
            if span := bootstrap([TestPart(rated, groups, predicted[None])], name).interval:
                found[name] = [round(end, 7) for end in span]
        return found


def deal_blocks(dataset: LoadedDataset, splits: Splits, task: Task) -> list[int] | None:
    """For each test sample, the block in which the jackknife leaves it out. Copies of an image, and
    one person's images, share a block. None over folds, or with too few faces to fill them all.

    A score with one block left out, subtracted from the whole score, gives that block's own. If the
    block's images were known, a block without a mistake would show their labels, and enough runs
    together would show every label. So the deal follows from a hash of the labels: it is the same
    for every run on a split, and only someone who has the labels can repeat it.
    """
    if len(splits.splits) > 1:
        return None
    secret, names = splits.secret(task, dataset.data.scale), [s.id for s in splits.splits[0].test]
    dealt = deal(dict.fromkeys(names, 0), dataset.groups, _N_BLOCKS, secret)
    if len(set(dealt.values())) < _N_BLOCKS:
        return None
    # The deal gives the largest group to the first block, which the numbers must not give away.
    order = sorted(set(dealt.values()), key=lambda block: digest(secret, block))
    return [order.index(dealt[name]) for name in names]


def data_record(dataset: LoadedDataset, splits: Splits) -> dict[str, Any]:
    data, place = dataset.data, dataset.face_place
    used = {name: file for name, file in dataset.digests.items() if name in splits.folds}
    return {
        "n_samples": len(used),
        "images": digest(sorted(dataset.digests.values()))[:16],
        "images_by_name": digest(used)[:16],
        "split_source": splits.source,
        "score_range": data.scale.score_range and list(data.scale.score_range),
        "class_names": list(data.scale.class_names),
        "credit": data.credit,
        "folder": dataset.folder,
        "synthetic": data.synthetic,
        "public_labels": data.public_labels,
        "near_identical_pairs_across_splits": splits.n_crossing,
        **({"faces_compared": True} if dataset.edition > 1 else {}),
        **({"copy_test": dataset.edition} if dataset.edition > 2 else {}),
        "face_place": place and {**asdict(place), "aspect": dataset.aspect},
        "skipped": [
            {
                "image": None if data.anonymise else problem.image,
                "row": problem.row,
                "kind": problem.kind,
                "known": problem.known,
            }
            for problem in data.problems
            if not (problem.known and problem.image in dataset.digests)
        ],
    }


def _data_in_id(dataset: LoadedDataset, fingerprint: str) -> object:
    """The images, their labels and the split, as a run's id hashes them."""
    samples = [
        (s.id, dataset.digests[s.id], s.score, s.label, s.histogram, dict(s.subgroups))
        for s in dataset.data.samples
    ]
    known = samples, dict(dataset.groups), repr(dataset.data.scale), fingerprint
    landmarks = [sample.landmarks for sample in dataset.data.samples]
    # These came later, so they are hashed only where a dataset gives them.
    added = landmarks if any(landmarks) else None, dict(dataset.data.scale.subgroups)
    return (*known, *added) if any(added) else known
