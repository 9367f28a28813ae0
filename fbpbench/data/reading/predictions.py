"""Reads a table of predictions that outside code made, and checks it against the dataset."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from fbpbench import progress
from fbpbench.api import (
    IMAGE_HEADERS,
    OTHER_IMAGE_HEADERS,
    Row,
    Table,
    TableFormat,
    Task,
    UserError,
)
from fbpbench.data.load import LoadedDataset
from fbpbench.data.reading.names import NameIndex
from fbpbench.data.reading.tables import open_table
from fbpbench.data.splits.protocols import Splits
from fbpbench.errors import indented_list
from fbpbench.storage.csvtext import unguarded

# `score` and `label` are not among the headers, because tables of ratings use them.
_PREDICTION = ("prediction", "predictions", "predicted", "pred", "y pred")
_FORMAT = TableFormat(
    {
        "image": IMAGE_HEADERS,
        "prediction": (*_PREDICTION, "predicted score", "predicted class", "predicted label"),
        "fold": ("fold",),
        "seed": ("seed",),
    },
    headerless=("image", "prediction"),
    settings={"prediction": "--column"},
    fallbacks={"image": ("name", *OTHER_IMAGE_HEADERS, "id")},
    holds_ratings=bool,  # the predictions may be under any header
)
_TRUTH = re.compile(r"(?<![a-z])(gt|true|(ground)?truth|actual|target)(?![a-z])|^labels?$")
_MOST_FAULTS = _MOST_SEEDS = 1000
_MOST_OTHER_COLUMNS = 50  # that are searched for true labels
_FEWEST_TO_JUDGE = 20  # on fewer images, honest predictions may all be right
_ROUNDING = 0.02  # as a share of the labels' range

Key = tuple[int, str]  # a seed, and the id of an image


@dataclass(frozen=True, slots=True)
class _Entry:
    row: int
    fold: int | None
    answer: float | str
    others: Sequence[str]
    """Its cells in the columns that have no role."""


def read_answers(
    path: Path, dataset: LoadedDataset, splits: Splits, task: Task, column: str | None = None
) -> dict[tuple[int, int], list[float | str]]:
    """By seed and fold, the predictions in the order of the test samples.

    Every test image must be there once for each seed. The seeds are numbered again from 0.
    """
    table = _open(path, column)
    others = [at for at in range(len(table.headers)) if at not in table.columns.values()]
    others = others[:_MOST_OTHER_COLUMNS]
    entries = _entries(path, table, others, dataset, splits, task)
    seeds = sorted({seed for seed, _ in entries})
    classes = dataset.data.scale.class_names
    truth: dict[str, float | str] = {
        sample.id: (sample.score or 0) if task == "regression" else classes[sample.label or 0]
        for sample in dataset.data.samples
    }
    for seed in seeds:
        rows = [entries[seed, s.id] for split in splits.splits for s in split.test]
        labels = [truth[s.id] for split in splits.splits for s in split.test]
        _check_answers(path, [row.answer for row in rows], labels)
        for number, at in enumerate(others):
            cells = [row.others[number] for row in rows]
            if count := _n_contradicted(table.headers[at], cells, labels):
                raise UserError(
                    f"The column {table.headers[at]!r} of {path} seems to hold the true labels, "
                    f"but it differs from the dataset's in {count:,} of {len(rows):,} rows. The "
                    "names may be in another order than the predictions, as after a shuffled "
                    "loader, or the labels may be another dataset's. Mend the file, or remove the "
                    "column if it holds something else."
                )
    if seeds != list(range(len(seeds))):
        progress.note(f"The seeds {', '.join(map(str, seeds))} are numbered again from 0.")
    return {
        (number, split.fold): [entries[seed, sample.id].answer for sample in split.test]
        for number, seed in enumerate(seeds)
        for split in splits.splits
    }


def _open(path: Path, column: str | None) -> Table:
    chosen = {"prediction": [column]} if column else {}
    table = open_table(path, replace(_FORMAT, columns={**_FORMAT.columns, **chosen}))
    if "prediction" in table.columns:
        return table
    free = {at: h for at, h in enumerate(table.headers) if at not in table.columns.values()}
    likely = [at for at, header in free.items() if re.search(r"(?<![a-z])pred", header.lower())]
    if column or len(likely) != 1:
        raise UserError(
            f"{path} has no column {column or 'prediction'!r}. Say with --column which of these "
            f"holds the predictions:{indented_list(free.values())}"
        )
    progress.note(f"The predictions are read from the column {free[likely[0]]!r}.")
    return replace(table, columns={**table.columns, "prediction": likely[0]})


def _entries(
    path: Path,
    table: Table,
    others: Sequence[int],
    dataset: LoadedDataset,
    splits: Splits,
    task: Task,
) -> dict[Key, _Entry]:
    """The rows, if they fit the split. Reading stops early in a file that plainly does not."""
    ids = {alias: n for alias, n in dataset.data.other_names.items() if n in dataset.digests}
    ids |= {dataset.public(name): name for name in dataset.digests}
    ids |= {name: name for name in dataset.digests}
    index, classes = NameIndex(ids), dataset.data.scale.class_names
    rows: dict[Key, int] = {}
    entries: dict[Key, _Entry] = {}
    seeds, n_nameless = set(), 0
    faults: list[str] = []
    for number, cells in table.lines:
        row = Row({key: cells[at] for key, at in table.columns.items()}, "")
        # Such a row is a summary, say. An image that lost its name is reported as missing.
        if not row.cells["image"] and n_nameless < _MOST_FAULTS:
            n_nameless += 1
            continue
        try:
            name = ids[index.find(unguarded(row.cells["image"]))]
            seeds.add(seed := _whole(row, "seed") or 0)
            if (earlier := rows.setdefault((seed, name), number)) != number:
                raise ValueError(f"it is repeated from {path.name} row {earlier}")
            if not splits.folds.get(name):
                raise ValueError("it is not a test image")
            answer = row.number("prediction") if task == "regression" else _class(row, classes)
            rest = tuple(cells[at] for at in others)
            entries[seed, name] = _Entry(number, _whole(row, "fold"), answer, rest)
        except (LookupError, ValueError) as error:
            parts = f"{path.name} row {number}", row.cells["image"], str(error)
            faults.append(": ".join(filter(None, parts)))
        if len(seeds) > _MOST_SEEDS:
            raise UserError(f"{path} is over the limit of {_MOST_SEEDS:,} seeds.")
        if len(faults) == _MOST_FAULTS:
            raise _misfit(path, [*faults[:9], f"... and more; reading stopped at row {number}"], [])
    if n_nameless:
        progress.note(f"Rows of {path.name} that name no image, and are left out: {n_nameless:,}.")

    faults += _misplaced(path, entries, splits)
    tested = [sample.id for split in splits.splits for sample in split.test]
    absent = ((s, name) for s in sorted(seeds) or [0] for name in tested if (s, name) not in rows)
    missing = [
        f"{name} is missing" + (f" for seed {seed}" if len(seeds) > 1 else "")
        for seed, name in islice(absent, len(tested))
    ]
    if missing and not faults:
        _refuse_some_folds(path, {name for _, name in entries}, splits)
    if faults or missing:
        raise _misfit(path, faults, missing)
    return entries


def _misplaced(path: Path, entries: Mapping[Key, _Entry], splits: Splits) -> list[str]:
    listed = {entry.fold for entry in entries.values()}
    from_zero = 0 in listed and len(splits.splits) not in listed
    faults = []
    for (_, name), entry in entries.items():
        own = splits.folds[name] - 1 if from_zero else splits.folds[name]
        if entry.fold not in (None, own):
            reason = f"it is tested in fold {own}, not in fold {entry.fold}"
            faults.append(f"{path.name} row {entry.row}: {name}: {reason}")
    return faults


def _refuse_some_folds(path: Path, names: set[str], splits: Splits) -> None:
    given = {splits.folds[name] for name in names}
    lacking = [split.fold for split in splits.splits if split.fold not in given]
    if given and lacking and names == {n for n, fold in splits.folds.items() if fold in given}:
        raise UserError(
            f"{path} has exactly the test images of fold {', '.join(map(str, sorted(given)))}. "
            f"These folds are missing: {', '.join(map(str, lacking))}. Train once for each fold, "
            "and put all the predictions in one file. To score a single split, give a "
            "--split-file that marks each image as train or test."
        )


def _misfit(path: Path, faults: Sequence[str], missing: Sequence[str]) -> UserError:
    return UserError(
        f"{path} does not fit the split:{indented_list(faults)}{indented_list(missing)}\n"
        "Give the options that `fbpbench data splits` was given, and one prediction for each "
        "test image and seed."
    )


def _check_answers(
    path: Path, answers: Sequence[float | str], labels: Sequence[float | str]
) -> None:
    """Refuses the labels themselves, even rounded or on another scale."""
    is_many = len(labels) >= _FEWEST_TO_JUDGE
    if isinstance(labels[0], str):
        are_labels = is_many and answers == labels
    else:
        predicted, rated = np.array(answers, float), np.array(labels, float)
        are_labels = np.allclose(predicted, rated, rtol=0, atol=1e-4)
        if is_many and np.ptp(predicted) and np.ptp(rated):
            rescaled = (predicted - predicted.mean()) / predicted.std() * rated.std() + rated.mean()
            are_labels = bool(abs(rescaled - rated).max() < _ROUNDING * np.ptp(rated))
        if not are_labels and np.mean((predicted < rated.min()) | (predicted > rated.max())) > 0.25:
            progress.note(
                f"Many predictions lie outside the ratings, which run from {rated.min():g} to "
                f"{rated.max():g}. MAE and RMSE mean something only if both are on one scale."
            )
    if are_labels:
        raise UserError(
            f"The predictions in {path} are the dataset's own labels, but for rounding or scale. "
            "Give the file and the --column that hold your model's output."
        )


def _n_contradicted(header: str, cells: Sequence[str], labels: Sequence[float | str]) -> int:
    """In how many rows a column of true labels differs from the dataset's, or 0 for any other.

    A column holds true labels if it has the dataset's values in any order, or if its header says
    so. It may give them on another scale, or as the numbers of their classes.
    """
    is_named = bool(_TRUTH.search(header.casefold()))
    if isinstance(labels[0], str):
        given, true = [_folded(cell) for cell in cells], [_folded(str(n)) for n in labels]
        is_truth = sorted(given) == sorted(true) or (is_named and len({*given}) <= len({*true}))
        if is_truth and len(set(zip(given, true, strict=True))) > len(set(true)):
            return sum(a != b for a, b in zip(given, true, strict=True))
        return 0
    pairs = []
    for cell, label in zip(cells, labels, strict=True):
        with suppress(ValueError):
            pairs.append((Row({"label": cell}, "").number("label"), label))
    if 2 * len(pairs) <= len(cells):
        return 0
    values, rated = np.array(pairs, float).T
    slack = _ROUNDING * np.ptp(rated)
    are_classes = not (values % 1).any() and (rated % 1).any()
    is_truth = abs(np.sort(values) - np.sort(rated)).max() <= slack
    falls = np.diff(values[np.lexsort((values, rated))]) < -_ROUNDING * np.ptp(values)
    if (is_truth or (is_named and not are_classes)) and falls.any():
        return int((abs(values - rated) > slack).sum())
    return 0


def _whole(row: Row, key: str) -> int | None:
    if key not in row.cells:
        return None
    value = row.number(key)
    if not value.is_integer():
        raise ValueError(f"the {key} {row.cells[key]!r} is not a whole number")
    return int(value)


def _class(row: Row, classes: Sequence[str]) -> str:
    """A class by its name, in any case. A spreadsheet may have written the class 3 as 3.0."""
    text = unguarded(row.cells["prediction"])
    if text in classes:
        return text
    spellings = {_folded(text)}
    with suppress(ValueError):
        spellings.add(f"{row.number('prediction'):g}")
    found = [name for name in classes if _folded(name) in spellings]
    if len(found) != 1:
        raise ValueError(f"{text!r} is not one of the classes {', '.join(classes)}")
    return found[0]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
