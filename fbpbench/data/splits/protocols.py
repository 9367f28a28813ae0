"""The splits of each protocol, and the fingerprint that says two runs used the same ones."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fbpbench import progress
from fbpbench.api import (
    IMAGE_HEADERS,
    OTHER_IMAGE_HEADERS,
    Part,
    Row,
    Sample,
    Scale,
    TableFormat,
    Task,
    UserError,
)
from fbpbench.data.load import LoadedDataset
from fbpbench.data.reading.names import NameIndex
from fbpbench.data.reading.tables import read_table
from fbpbench.data.splits import deal
from fbpbench.errors import indented_list
from fbpbench.storage.csvtext import unguarded
from fbpbench.storage.files import digest

MIN_TRAIN, MIN_TEST = 8, 2
_TRAIN_ONLY = 0  # the fold of a sample that is never tested

_SPLIT_FILE = TableFormat(
    {"image": IMAGE_HEADERS, "split": ("split", "set", "subset"), "fold": ("fold",)},
    fallbacks={"image": ("name", *OTHER_IMAGE_HEADERS)},
)
_SIDES = {"test": 1, "testing": 1} | dict.fromkeys(
    ("train", "training", "val", "valid", "validation"), _TRAIN_ONLY
)


@dataclass(frozen=True)
class Split:
    fold: int
    train: Sequence[Sample]
    test: Sequence[Sample]
    n_dropped: int
    """Left out of training as a copy of a test image, or as the same person."""
    n_unused: int = 0
    """Left out of training by --train-fraction."""


@dataclass(frozen=True)
class Splits:
    splits: Sequence[Split]
    source: str
    """`official` (published with the dataset), `listed` (any other lists that came with the
    data), `generated`, `file` (from --split-file), or `whole` (a test on another dataset)."""
    folds: Mapping[str, int]
    n_crossing: int = 0
    """The pairs of near-identical images of which one is trained on while the other is tested."""

    def crosses(self, ids: Sequence[str]) -> bool:
        """Whether the split as given parts these samples."""
        return len({self.folds[name] for name in ids if name in self.folds}) > 1

    def fingerprint(self, task: Task, scale: Scale) -> str:
        """A hash of the ids, the task's target and the split, and nothing else."""
        return self._hash(task, scale)[:16]

    def secret(self, task: Task, scale: Scale) -> str:
        """The rest of that hash. It is never stored, so it is known only with the labels."""
        return self._hash(task, scale)[16:]

    def _hash(self, task: Task, scale: Scale) -> str:
        def rows(samples: Sequence[Sample]) -> list[tuple[str, str]]:
            if task == "regression":
                return [(s.id, f"{s.score:.6f}") for s in samples]
            return [(s.id, scale.class_names[s.label or 0]) for s in samples]

        return digest([(rows(split.train), rows(split.test)) for split in self.splits])


def make_splits(
    loaded: LoadedDataset, protocol: str, split_file: Path | None = None, quiet: bool = False
) -> Splits:
    """Unless `quiet`, it says what became of the copies of test images."""
    folds, source = _folds(loaded, protocol, split_file)
    splits = from_folds(loaded, folds, source, 5 if protocol == "5fold" else 1)
    if not quiet and (dropped := sum(split.n_dropped for split in splits.splits)):
        progress.note(
            f"{dropped} images are left out of training where a copy of them, or the same person, "
            "is tested."
        )
    if not quiet and splits.n_crossing:
        progress.note(
            f"Pairs of near-identical images that cross the official split: {splits.n_crossing}. "
            "It is used as it was published; `fbpbench data check` lists them."
        )
    return splits


def _folds(
    loaded: LoadedDataset, protocol: str, split_file: Path | None = None
) -> tuple[dict[str, int], str]:
    data, samples = loaded.data, loaded.data.samples
    if split_file is not None:
        folds, source = _from_file(split_file, loaded), "file"
    elif protocol == "official":
        if any(sample.split is None for sample in samples):
            raise UserError(
                "This copy of the dataset has no official or listed train/test split. "
                "Use --protocol 5fold or 8:2, or give one with --split-file."
            )
        folds, source = {s.id: int(s.split == "test") for s in samples}, data.split_source
    elif protocol == "5fold" and all(sample.fold is not None for sample in samples):
        folds, source = _numbered({s.id: s.fold or 0 for s in samples}), data.fold_source
        if (count := max(folds.values())) != 5:
            raise UserError(
                f"The dataset lists {count} folds, and --protocol 5fold needs five. "
                "Give its table as --split-file to use them as they are."
            )
    else:
        strata = deal.strata(samples, all(s.label is not None for s in samples))
        folds, source = deal.deal(strata, loaded.groups, 5, protocol), "generated"
        if protocol == "8:2":
            folds = {name: int(fold == 1) for name, fold in folds.items()}
    return folds, source


def from_folds(
    loaded: LoadedDataset, folds: Mapping[str, int], source: str, least: int = 1
) -> Splits:
    """`folds` has the fold that tests each sample, or 0 for one that is only trained on.

    Copies of a test image leave the training part. Only an official split keeps those that are not
    identical, so that its scores compare with published ones. Before edition 3, every split did.
    """
    numbers = range(1, max(least, *folds.values()) + 1)
    given = [_split(loaded, folds, fold, loaded.identities) for fold in numbers]
    if loaded.edition > 2 and source != "official":
        if not (source == "file" and _are_official(given, loaded)):
            return Splits([_split(loaded, folds, n, loaded.groups) for n in numbers], source, folds)
        source = "official"
    splits = Splits(given, source, folds)
    return replace(splits, n_crossing=sum(map(splits.crosses, loaded.near)))


def _are_official(splits: Sequence[Split], loaded: LoadedDataset) -> bool:
    """Whether each of them is the dataset's official split, or one of its official folds."""
    official = []
    for protocol in ("official", "5fold"):
        with suppress(UserError):
            made = make_splits(loaded, protocol, quiet=True)
            if made.source == "official":
                official += [(split.train, split.test) for split in made.splits]
    return all((split.train, split.test) in official for split in splits)


def thinned(split: Split, loaded: LoadedDataset, task: Task, fraction: float) -> Split:
    """The split with a share of its training part. A larger share contains every smaller one."""
    if fraction == 1:
        return split
    strata = deal.strata(split.train, task == "classification")
    kept = deal.share(strata, loaded.groups, fraction, ("fraction", split.fold))
    train = [sample for sample in split.train if sample.id in kept]
    if len(train) < MIN_TRAIN or len({loaded.groups[name] for name in kept}) < 3:
        raise UserError(
            f"--train-fraction {fraction:g} leaves split {split.fold} with {len(train)} training "
            f"samples. It needs at least {MIN_TRAIN}, with three distinct faces."
        )
    return replace(split, train=train, n_unused=len(split.train) - len(train))


def training_part(split: Split, scale: Scale, task: Task) -> Part:
    """What plugins see of a split. Whatever the dataset did not declare comes from these rows."""
    samples = split.train
    scores = [sample.score for sample in samples if sample.score is not None]
    if scale.score_range is None and scores:
        samples, scale = _without_unused_bins(samples, scale)
        scale = replace(scale, score_range=(min(scores), max(scores)))
    if not scale.classes_declared:
        seen = sorted({sample.label for sample in samples if sample.label is not None})
        scale = replace(scale, class_names=tuple(scale.class_names[label] for label in seen))
        samples = [s if s.label is None else replace(s, label=seen.index(s.label)) for s in samples]
    pairs = sorted({pair for sample in samples for pair in sample.subgroups.items() if pair[1]})
    found = {name: tuple(v for n, v in pairs if n == name) for name, _ in pairs}
    return Part(tuple(samples), replace(scale, subgroups={**found, **scale.subgroups}), task)


def _without_unused_bins(samples: Sequence[Sample], scale: Scale) -> tuple[Sequence[Sample], Scale]:
    """Drops the lowest and highest bins if no rating of these samples is in them."""
    histograms = [sample.histogram for sample in samples if sample.histogram is not None]
    used = [at for at, shares in enumerate(zip(*histograms, strict=True)) if any(shares)]
    if not used:
        return samples, scale
    kept = slice(used[0], used[-1] + 1)
    samples = [replace(s, histogram=s.histogram and s.histogram[kept]) for s in samples]
    return samples, replace(scale, ratings=scale.ratings[kept])


def _split(
    loaded: LoadedDataset, folds: Mapping[str, int], fold: int, groups: Mapping[str, str]
) -> Split:
    test = [s for s in loaded.data.samples if folds.get(s.id) == fold]
    others = [s for s in loaded.data.samples if folds.get(s.id, fold) != fold]
    tested = {groups[sample.id] for sample in test}
    train = [sample for sample in others if groups[sample.id] not in tested]
    n_groups = len({loaded.groups[sample.id] for sample in train})
    if len(train) < MIN_TRAIN or len(test) < MIN_TEST or n_groups < 3:
        raise UserError(
            f"Split {fold} has {len(train)} training and {len(test)} test samples, and needs at "
            f"least {MIN_TRAIN} and {MIN_TEST}, with three distinct faces to train on. Copies of "
            "an image, and one person's images, stay on one side."
        )
    return Split(fold, train, test, len(others) - len(train))


def _numbered(folds: Mapping[str, float]) -> dict[str, int]:
    order = sorted(set(folds.values()))
    return {name: order.index(fold) + 1 for name, fold in folds.items()}


def _from_file(path: Path, loaded: LoadedDataset) -> dict[str, int]:
    rows = read_table(path, _SPLIT_FILE)
    if {"split", "fold"} <= rows[0].cells.keys():
        raise UserError(f"{path} has both a split and a fold column. Keep one.")
    skipped = {problem.image for problem in loaded.data.problems if problem.image.strip("./\\")}
    other_names = loaded.data.other_names
    index = NameIndex({*loaded.digests, *skipped, *other_names})
    places: dict[str, float | None] = {}
    faults = []
    for row in rows:
        try:
            name, place = index.find(unguarded(row.cells["image"])), _place(row)
            if places.setdefault(other_names.get(name, name), place) != place:
                raise ValueError("an earlier row puts it elsewhere")
        except (LookupError, ValueError) as error:
            faults.append(f"{row.place}: {row.cells['image']}: {error}")
    if faults:
        raise UserError(f"{path} does not fit the dataset:{indented_list(faults)}")
    if absent := [name for name in loaded.digests if name not in places]:
        raise UserError(
            f"{path} leaves out {len(absent)} of the dataset's images. "
            f"List them as 'unused' if that is meant:{indented_list(absent)}"
        )
    used = {name: at for name in loaded.digests if (at := places[name]) is not None}
    if not used:
        raise UserError(f"{path} marks every image as unused.")
    return _numbered(used) if "fold" in rows[0].cells else {n: int(at) for n, at in used.items()}


def _place(row: Row) -> float | None:
    value = row.cells.get("split", row.cells.get("fold", "")).lower()
    if value == "unused":
        return None
    if "fold" in row.cells:
        return row.number("fold")
    if value not in _SIDES:
        raise ValueError(f"the split {value!r} is not train, val, test or unused")
    return _SIDES[value]
