"""Reads a table of predictions that outside code made, and checks it against the splits."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fbpbench import progress
from fbpbench.api import Row, TableFormat, Task, UserError
from fbpbench.data.load import LoadedDataset
from fbpbench.data.lookup import NameIndex
from fbpbench.data.splits import IMAGE_HEADERS, Splits
from fbpbench.data.tables import read_table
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
    fallbacks={"image": ("image id", "id", "img")},
)


def read_answers(
    path: Path, dataset: LoadedDataset, splits: Splits, task: Task
) -> dict[tuple[int, int], list[float | str]]:
    """By seed and fold, the predictions in the order of the test samples.

    Every test image must be there once for each seed. The seeds are numbered again from 0.
    """
    rows = read_table(path, _FORMAT)
    if "prediction" not in rows[0].cells:
        raise UserError(f"{path} has no column of predictions. Call it 'prediction'.")
    ids = {dataset.public(name): name for name in dataset.digests} | {n: n for n in dataset.digests}
    index, classes = NameIndex(ids), dataset.data.scale.class_names
    listed = {row.cells.get("fold", "").partition(".")[0] for row in rows}
    first_fold = 0 if "0" in listed and str(len(splits.splits)) not in listed else 1
    places: dict[tuple[int, str], str] = {}
    values: dict[tuple[int, str], float | str] = {}
    faults = []
    for row in rows:
        try:
            name = ids[index.find(unguarded(row.cells["image"]))]
            key = _whole(row, "seed", 0), name
            if (earlier := places.setdefault(key, row.place)) != row.place:
                raise ValueError(f"it is repeated from {earlier}")
            if not (fold := splits.folds.get(name)):
                raise ValueError("it is not a test image")
            own = fold - 1 + first_fold
            if (given := _whole(row, "fold", own)) != own:
                raise ValueError(f"it is tested in fold {own}, not in fold {given}")
            values[key] = row.number("prediction") if task == "regression" else _class(row, classes)
        except (LookupError, ValueError) as error:
            faults.append(": ".join(filter(None, (row.place, row.cells["image"], str(error)))))
    seeds = sorted({seed for seed, _ in places}) or [0]
    missing = [
        f"{sample.id} is missing" + (f" for seed {seed}" if len(seeds) > 1 else "")
        for seed in seeds
        for split in splits.splits
        for sample in split.test
        if (seed, sample.id) not in places
    ]
    if faults or missing:
        raise UserError(
            f"{path} does not fit the split:{indented_list(faults)}{indented_list(missing)}\n"
            "Give the options that `fbpbench data splits` was given, and one prediction for each "
            "test image and seed."
        )
    if seeds != list(range(len(seeds))):
        progress.note(f"The seeds {', '.join(map(str, seeds))} are numbered again from 0.")
    return {
        (number, split.fold): [values[seed, sample.id] for sample in split.test]
        for number, seed in enumerate(seeds)
        for split in splits.splits
    }


def _whole(row: Row, key: str, default: int) -> int:
    value = row.number(key) if key in row.cells else float(default)
    if not value.is_integer():
        raise ValueError(f"the {key} {row.cells[key]!r} is not a whole number")
    return int(value)


def _class(row: Row, classes: Sequence[str]) -> str:
    """A class by its name, in any case. A spreadsheet may have written the class 3 as 3.0."""
    text = unguarded(row.cells["prediction"])
    if text in classes:
        return text
    spellings = {text.casefold()}
    with suppress(ValueError):
        spellings.add(f"{row.number('prediction'):g}")
    found = [name for name in classes if name.casefold() in spellings]
    if len(found) != 1:
        raise ValueError(f"{text!r} is not one of the classes {', '.join(classes)}")
    return found[0]
