"""Loads a dataset and checks every row and image before anything trains on it."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from fbpbench import progress
from fbpbench.api import (
    Data,
    Dataset,
    Extra,
    FacePlace,
    Problem,
    Reading,
    Sample,
    Scale,
    Task,
    UserError,
)
from fbpbench.data.faces.copies import copied_faces, copied_faces_of_edition_2
from fbpbench.data.faces.placement import usual_aspect, usual_place
from fbpbench.data.faces.survey import survey
from fbpbench.data.images import duplicates
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.guard import Guard
from fbpbench.data.reading.files import DataFiles
from fbpbench.errors import blaming, indented_list
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import content_digest, digest, shown_path

PROBLEM_KINDS = {
    "missing": "Missing images",
    "unreadable": "Unreadable images",
    "label": "Unusable labels",
    "conflict": "Conflicting labels",
}


class NamedDataset(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def plugin(self) -> Dataset: ...


class DatasetNotFound(UserError):
    pass


@dataclass(frozen=True)
class LoadedDataset:
    data: Data
    """Its samples are usable and sorted by id; its problems account for every other row."""
    digests: Mapping[str, str]
    """Each sample's file, by id."""
    signatures: Mapping[str, bytes]
    identical: Sequence[Sequence[str]]
    near: Sequence[tuple[str, str]]
    identities: Mapping[str, str]
    """A name for each id that identical images and one person's images share."""
    groups: Mapping[str, str]
    """As `identities`, with near-identical images joined too."""
    edition: int = duplicates.EDITION
    """The edition of the test for copies that made the groups."""
    has_faces: bool = False
    face_place: FacePlace | None = None
    """None if the images do not show real faces."""
    aspect: tuple[float, ...] = ()
    """With `face_place`: the 1st, 50th and 99th percentile of the images' width over height."""
    folder: str | None = None
    """Its place, unless it can be found under FBPBENCH_DATA."""

    @property
    def files(self) -> dict[str, Pinned]:
        return {s.id: Pinned(s.image, self.digests[s.id]) for s in self.data.samples}

    def pinned(self, samples: Sequence[Sample]) -> list[Pinned]:
        """The files of these samples, as the dataset has them and not as a run frames them."""
        files = self.files
        return [files[sample.id] for sample in samples]

    def guard(self, samples: Sequence[Sample]) -> Guard:
        signatures = [self.signatures[sample.id] for sample in samples]
        return Guard(signatures, self.pinned(samples) if self.has_faces else ())

    def public(self, name: str) -> str:
        """An id as result files show it."""
        # With the image's hash mixed in, a guessed file name cannot be confirmed.
        return digest(name, self.digests.get(name))[:16] if self.data.anonymise else name


def load_dataset(
    name: str,
    dataset: Dataset,
    data_dir: Path | None,
    wanted: frozenset[Extra],
    cache: Cache,
    option: str = "--data-dir",
    files: DataFiles | None = None,
    edition: int = duplicates.EDITION,
) -> LoadedDataset:
    """`option` is what gives `data_dir`, for messages. Loads that share `files` say things once.
    An earlier `edition` gives the groups of copies that an earlier version found."""
    with blaming(f"The dataset {name!r}"):
        data = dataset.load(
            _locate(name, dataset, data_dir, option), wanted, files or DataFiles(cache)
        )
    problems = list(data.problems)
    usable, digests = [], {}
    for sample in _once_each(data.samples, problems):
        try:
            _check_labels(sample, data.scale)
            digests[sample.id] = content_digest(sample.image)
            usable.append(sample)
        except ValueError as error:
            problems.append(Problem("label", sample.id, sample.row, str(error)))
        except FileNotFoundError:
            problems.append(Problem("missing", sample.id, sample.row, "there is no such image"))
        except OSError as error:
            problems.append(Problem("unreadable", sample.id, sample.row, str(error.strerror)))

    images = {digests[sample.id]: sample.image for sample in usable}
    unlisted = edition == duplicates.EDITION and dataset.has_faces and data.copies is None
    signed, unreadable = survey(images, cache, faces=unlisted)
    for sample in usable:
        if reason := unreadable.get(digests[sample.id]):
            problems.append(Problem("unreadable", sample.id, sample.row, reason))
    samples = [sample for sample in usable if digests[sample.id] in signed]

    signatures = {sample.id: signed[digests[sample.id]] for sample in samples}
    identical = duplicates.sharing(signatures)
    near, place = duplicates.near_pairs(signatures, every_pair=edition == 1), None
    pinned = {sample.id: Pinned(sample.image, digests[sample.id]) for sample in samples}
    if edition > 1 and dataset.has_faces:
        search = copied_faces_of_edition_2 if edition == 2 else copied_faces
        copies = search(pinned, cache) if data.copies is None else data.copies
        usable_pairs = ((min(pair), max(pair)) for pair in copies if signatures.keys() >= set(pair))
        near = sorted({*near, *((a, b) for a, b in usable_pairs if signatures[a] != signatures[b])})
        place = dataset.face_place or usual_place(list(pinned.values()), cache)
    people = duplicates.sharing({s.id: s.person for s in samples if s.person})
    return LoadedDataset(
        replace(data, samples=samples, problems=problems),
        {sample.id: digests[sample.id] for sample in samples},
        signatures,
        identical,
        near,
        identities=duplicates.connect(signatures, [*identical, *people]),
        groups=duplicates.connect(signatures, [*identical, *people, *near]),
        edition=edition,
        folder=shown_path(data_dir) if data_dir and not dataset.usual_names else None,
        has_faces=dataset.has_faces,
        face_place=place,
        aspect=usual_aspect(list(pinned.values()), cache) if place and pinned else (),
    )


def open_dataset(
    source: NamedDataset,
    data_dir: Path | None,
    wanted: Iterable[Extra],
    task: Task | None = None,
    **reading: Any,
) -> LoadedDataset:
    """Load a dataset for use, and refuse it if it has bad rows or lacks the task's labels."""
    name, plugin = source.name, source.plugin
    loaded = load_dataset(name, plugin, data_dir, frozenset(wanted), Cache.default(), **reading)
    require_usable(loaded.data, plugin.skip_bad)
    if task:
        require_target(loaded, source, task)
    return loaded


def require_target(loaded: LoadedDataset, source: NamedDataset, task: Task) -> None:
    data = loaded.data
    if task == "regression" and any(sample.score is None for sample in data.samples):
        lacking, advice = "scores", source.plugin.advice(task, data) or "Use --task classification."
    elif task == "classification" and any(sample.label is None for sample in data.samples):
        lacking, advice = "classes", source.plugin.advice(task, data)
    else:
        return
    message = f"The dataset {source.name!r} has no {lacking}, so it cannot be used for {task}."
    raise UserError(f"{message} {advice}".strip())


def require_usable(data: Data, skip_bad: bool) -> None:
    """Stop at bad rows unless told to skip them, and say what is left out."""
    require_samples(data)
    for line in describe_reading(data.reading):
        progress.note(line)
    bad = [problem for problem in data.problems if not problem.known]
    listed = indented_list(map(describe, bad))
    if bad and not skip_bad:
        raise UserError(
            f"Rows of the dataset cannot be used, for {len(bad)} of its images:{listed}\n"
            "Do as each line says, or else add --set dataset.skip_bad=true to go on without them."
        )
    if bad:
        progress.note(f"Skipping {len(bad)} of the dataset's rows:{listed}")
    if gaps := sum(problem.known and problem.kind == "missing" for problem in data.problems):
        progress.note(f"The dataset's own release lacks {gaps} of the images that it lists.")


def require_samples(data: Data) -> None:
    """When every row fails, skipping cannot help, so give one example of each kind of failure."""
    if data.samples:
        return
    examples = {problem.kind: problem for problem in reversed(data.problems)}
    counts = Counter(problem.kind for problem in data.problems)
    causes = (
        f"{PROBLEM_KINDS[kind]}: {count:,}, such as {describe(examples[kind])}"
        for kind, count in counts.most_common()
    )
    message = f"The dataset has no usable samples.{indented_list(causes)}"
    if data.reading and "missing" in counts:
        message += f"\nThe images were looked for in {data.reading.folder}."
    raise UserError(message)


def describe_reading(reading: Reading | None) -> list[str]:
    """Which column got which role, and what was passed over."""
    lines = []
    if reading and reading.roles:
        roles = ", ".join(f"{role} = {header}" for role, header in reading.roles.items())
        lines.append(f"Columns: {roles}.")
    if reading and reading.ignored:
        lines.append(f"Ignored columns: {_first_few(reading.ignored, 20)}.")
    if reading and reading.unlisted:
        count = len(reading.unlisted)
        lines.append(f"Images that no row lists: {count:,} ({_first_few(reading.unlisted, 3)}).")
    return lines


def _first_few(names: Sequence[str], limit: int) -> str:
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit:,} more" if len(names) > limit else shown


def describe(problem: Problem) -> str:
    return ": ".join(filter(None, (problem.row, problem.image, problem.reason)))


def _locate(name: str, dataset: Dataset, data_dir: Path | None, option: str) -> Path:
    if not dataset.needs_folder:
        if data_dir is not None:
            raise UserError(
                f"The dataset {name!r} reads no folder, so {option} would be ignored. "
                "Name the dataset too: --dataset scut-fbp5500, or --dataset folder for your own."
            )
        return Path()
    if data_dir is not None:
        if data_dir.exists():
            return data_dir
        cause = f"{data_dir} does not exist."
    elif (home := os.environ.get("FBPBENCH_DATA")) and dataset.usual_names:
        for usual in dataset.usual_names:
            if (path := Path(home).expanduser().absolute() / usual).exists():
                return path
        cause = f"FBPBENCH_DATA ({home}) has no {' or '.join(dataset.usual_names)}."
    else:
        cause = f"Say where the dataset {name!r} is, with {option}"
        cause += " or FBPBENCH_DATA." if dataset.usual_names else "."
    raise DatasetNotFound(f"{cause}\n{dataset.instructions}".strip())


def _once_each(samples: Sequence[Sample], problems: list[Problem]) -> Iterator[Sample]:
    rows = defaultdict(list)
    for sample in samples:
        rows[sample.id].append(sample)
    repeats = []
    for name, (first, *others) in sorted(rows.items()):
        if all(replace(other, row=first.row) == first for other in others):
            repeats += [f"{other.row}: {name}" for other in others]
            yield first
        else:
            places = _first_few([sample.row for sample in rows[name]], 3)
            problems.append(Problem("conflict", name, places, "its rows disagree"))
    if repeats:
        progress.note(f"Rows that repeat an earlier one are counted once:{indented_list(repeats)}")


def _check_labels(sample: Sample, scale: Scale) -> None:
    if sample.score is not None:
        low, high = scale.score_range or (-math.inf, math.inf)
        if not math.isfinite(sample.score):
            raise ValueError(f"the score {sample.score} is not a number")
        if not low <= sample.score <= high:
            raise ValueError(f"the score {sample.score:g} is outside {low:g} to {high:g}")
    if sample.label is not None and not 0 <= sample.label < len(scale.class_names):
        raise ValueError(f"the class {sample.label} is not one of {len(scale.class_names)}")
    if sample.histogram is not None and len(sample.histogram) != len(scale.ratings):
        raise ValueError(f"its histogram does not have the scale's {len(scale.ratings)} ratings")
