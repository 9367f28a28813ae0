"""`fbpbench data check`: what a dataset holds, and what is wrong with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fbpbench import progress
from fbpbench.api import Dataset, Extra, Problem, Reading, Sample, UserError
from fbpbench.api.datasets import PROTOCOLS
from fbpbench.data import reliability
from fbpbench.data.load import (
    PROBLEM_KINDS,
    DatasetNotFound,
    LoadedDataset,
    describe,
    describe_reading,
    load_dataset,
    require_samples,
)
from fbpbench.data.reading.files import DataFiles
from fbpbench.data.splits.protocols import make_splits
from fbpbench.errors import indented_list
from fbpbench.storage.cache import Cache

_SHOWN = 50


def check_dataset(
    name: str, dataset: Dataset, data_dir: Path | None, split_file: Path | None
) -> dict[str, Any]:
    checked = _with_most_labels(name, dataset, data_dir)
    data = checked.data
    require_samples(data)
    classes = Counter(sample.label for sample in data.samples)
    subgroups: dict[str, dict[str, int]] = {}
    for (attribute, value), n in sorted(
        Counter(p for s in data.samples for p in s.subgroups.items()).items()
    ):
        subgroups.setdefault(attribute, {})[value] = n
    labels = {sample.id: (sample.score, sample.label) for sample in data.samples}
    protocols = (*PROTOCOLS, "split-file") if split_file else PROTOCOLS
    reading, raters = data.reading or Reading(Path()), reliability.reliability(data)
    return {
        "dataset": name,
        "n_samples": len(data.samples),
        "columns": dict(reading.roles),
        "ignored_columns": list(reading.ignored),
        "n_unlisted": len(reading.unlisted),
        "unlisted": list(reading.unlisted),
        "raters": asdict(raters) if raters else None,
        "scores": _scores(data.samples, data.scale.score_range),
        "class_counts": {name: classes[n] for n, name in enumerate(data.scale.class_names)},
        "subgroups": subgroups,
        "missing": [problem.image for problem in data.problems if problem.kind == "missing"],
        "problems": [asdict(problem) for problem in data.problems],
        "duplicate_groups": checked.identical,
        "conflicting_duplicates": [g for g in checked.identical if len({labels[n] for n in g}) > 1],
        "near_duplicates": checked.near,
        "face_place": checked.face_place and asdict(checked.face_place),
        "splits": {protocol: _crossings(checked, protocol, split_file) for protocol in protocols},
    }


def _with_most_labels(name: str, dataset: Dataset, data_dir: Path | None) -> LoadedDataset:
    """A copy may lack the files that its histograms or classes come from."""
    files = DataFiles(Cache.default())

    def load(*wanted: Extra) -> LoadedDataset:
        return load_dataset(name, dataset, data_dir, frozenset(wanted), files.cache, files=files)

    try:
        return load("classes", "histograms")
    except DatasetNotFound:
        raise
    except UserError as error:
        cause = error
    try:
        checked, lacking = load("classes"), "histograms"
    except UserError:
        checked, lacking = load(), "classes"
    progress.note(f"Going on without {lacking}. {cause}")
    return checked


def as_text(record: Mapping[str, Any]) -> str:
    lines = [f"{record['dataset']}: {record['n_samples']:,} usable samples"]
    reading = Reading(Path(), record["unlisted"], record["columns"], record["ignored_columns"])
    lines += describe_reading(reading)
    if record["raters"]:
        lines.append(reliability.describe(reliability.Reliability(**record["raters"])))
    if scores := record["scores"]:
        lines.append(
            "Scores: {min:.2f} to {max:.2f}, mean {mean:.2f}, sd {std:.2f}".format(**scores)
        )
        edges, counts = scores["edges"], scores["counts"]
        for low, high, count in zip(edges, edges[1:], counts, strict=False):
            bar = "#" * round(40 * count / max(counts))
            lines.append(f"  {low:6.2f} to {high:6.2f} {count:7,} {bar}".rstrip())
    for name, counts in {"Classes": record["class_counts"], **record["subgroups"]}.items():
        if counts:
            listed = ", ".join(f"{value}: {count:,}" for value, count in counts.items())
            lines.append(f"{name.capitalize()}: {listed}")

    for kind, heading in PROBLEM_KINDS.items():
        problems = [Problem(**problem) for problem in record["problems"] if problem["kind"] == kind]
        problems.sort(key=lambda problem: problem.known)
        told = [
            f"{describe(p)} (known in the dataset's release)" if p.known else describe(p)
            for p in problems
        ]
        lines.append(f"{heading}: {len(problems)}{indented_list(told, _SHOWN)}")

    def groups(key: str, heading: str) -> str:
        told = []
        for group in record[key]:
            parted = [p for p, split in record["splits"].items() if group in split.get(key, ())]
            remarks = ["labels differ"] if group in record["conflicting_duplicates"] else []
            if parted:
                remarks.append(f"crosses {', '.join(parted)}")
            names = ", ".join(group)
            told.append(f"{names} ({'; '.join(remarks)})" if remarks else names)
        return f"{heading}: {len(told)}{indented_list(told, _SHOWN)}"

    lines.append(groups("duplicate_groups", "Groups of identical images"))
    lines.append(groups("near_duplicates", "Pairs of near-identical images"))
    lines.append(
        "Protocols that this dataset can use. Copies of a test image are left out of training, "
        "except that an official split keeps near-identical ones:"
    )
    for protocol, split in record["splits"].items():
        if "unavailable" in split:
            found = f"not available. {split['unavailable'].partition('. ')[0].rstrip('.')}."
        else:
            identical, near = len(split["duplicate_groups"]), len(split["near_duplicates"])
            found = (
                f"{split['source']}; it parts {identical} identical groups and {near} near pairs"
            )
        lines.append(f"  {protocol}: {found}")
    return "\n".join(lines)


def _scores(samples: Sequence[Sample], span: tuple[float, float] | None) -> dict[str, Any] | None:
    scores = np.array([sample.score for sample in samples if sample.score is not None])
    if not len(scores):
        return None
    counts, edges = np.histogram(scores, 8, span)
    moments = {name: float(getattr(scores, name)()) for name in ("min", "max", "mean", "std")}
    return moments | {"edges": edges.tolist(), "counts": counts.tolist()}


def _crossings(checked: LoadedDataset, protocol: str, split_file: Path | None) -> dict[str, Any]:
    try:
        file = split_file if protocol == "split-file" else None
        splits = make_splits(checked, protocol, file, quiet=True)
    except UserError as error:
        if protocol == "split-file":
            raise
        return {"unavailable": str(error)}
    return {
        "source": splits.source,
        "sizes": [[len(split.train), len(split.test)] for split in splits.splits],
        "duplicate_groups": list(filter(splits.crosses, checked.identical)),
        "near_duplicates": list(filter(splits.crosses, checked.near)),
    }
