"""Writes and reads a run's predictions.csv, and its predictions for the validation images."""

import csv
import math
from pathlib import Path

from fbpbench.api import UserError
from fbpbench.results.schema import MODELS, PREDICTIONS, Answer, Record
from fbpbench.storage.csvtext import csv_text, unguarded
from fbpbench.storage.files import read_json, write_bytes, write_json

COLUMNS = ["seed", "fold", "image", "prediction"]
_VALIDATION = Path(MODELS, "validation.json")

Predictions = dict[tuple[int, int], dict[str, Answer]]
"""By seed and fold, then by image."""


def write_predictions(folder: Path, predictions: Predictions) -> None:
    rows = [(*split, *pair) for split, found in predictions.items() for pair in found.items()]
    write_bytes(folder / PREDICTIONS, csv_text([COLUMNS, *rows]).encode())


def write_validation(folder: Path, predictions: Predictions) -> None:
    splits = [[*split, found] for split, found in predictions.items()]
    write_json(folder / _VALIDATION, {"splits": splits})


def read_validation(folder: Path) -> Predictions:
    """Empty if the run kept none."""
    stored = read_json(folder / _VALIDATION) or {"splits": []}
    return {(seed, fold): found for seed, fold, found in stored["splits"]}


def read_predictions(folder: Path, record: Record) -> Predictions:
    path, scores = folder / PREDICTIONS, record["config"]["task"] == "regression"
    found: Predictions = {(split["seed"], split["fold"]): {} for split in record["splits"]}
    if not path.exists():
        raise UserError(
            f"{folder} has no {PREDICTIONS}. Git leaves that file out unless the dataset's labels "
            "are public, so get it from whoever made the run, or run the method again."
        )
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        try:
            if next(reader, []) != COLUMNS:
                raise ValueError(f"the header is not {','.join(COLUMNS)}")
            for seed, fold, image, value in (map(unguarded, row) for row in reader if row):
                answers = found.get((int(seed), int(fold)))
                if answers is None or image in answers:
                    raise ValueError(f"{image} is repeated, or its split is not one of the run's")
                if scores and not math.isfinite(float(value)):
                    raise ValueError(f"the prediction is {value}")
                answers[image] = float(value) if scores else value
        except (ValueError, csv.Error) as error:
            raise UserError(f"{path} row {reader.line_num} is damaged: {error}.") from error
    for split in record["splits"]:
        if (count := len(found[split["seed"], split["fold"]])) < split["n_test"]:
            raise UserError(
                f"{path} is damaged: a row is missing. Seed {split['seed']}, fold {split['fold']} "
                f"has {count} of its {split['n_test']} predictions."
            )
    return found
