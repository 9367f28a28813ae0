"""What a result says about its data. A run writes it, and `verify` derives it again."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

from fbpbench.data.load import LoadedDataset
from fbpbench.data.reliability import reliability
from fbpbench.data.splits import Splits
from fbpbench.storage.files import digest

A = TypeVar("A")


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


def raters_record(dataset: LoadedDataset, splits: Splits) -> dict[str, Any] | None:
    """The raters' agreement on the images that the splits use."""
    used = [sample for sample in dataset.data.samples if sample.id in splits.folds]
    found = reliability(replace(dataset.data, samples=used))
    return asdict(found) if found else None


def copied_tests(dataset: LoadedDataset, splits: Splits) -> set[str]:
    """The test images that have a copy in their training part. Only an official split has any."""
    found: set[str] = set()
    for split in splits.splits:
        trained = {dataset.groups[sample.id] for sample in split.train}
        found.update(sample.id for sample in split.test if dataset.groups[sample.id] in trained)
    return found


def data_in_id(dataset: LoadedDataset, fingerprint: str) -> object:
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


def by_image(
    dataset: LoadedDataset, splits: Splits, answers: Mapping[tuple[int, int], Sequence[A]]
) -> dict[tuple[int, int], dict[str, A]]:
    """Each seed and fold's answers, under the names that result files give the test images."""
    names = {s.fold: [dataset.public(sample.id) for sample in s.test] for s in splits.splits}
    return {key: dict(zip(names[key[1]], answers[key], strict=True)) for key in sorted(answers)}
