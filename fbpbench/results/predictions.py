"""Reads a run's predictions.csv."""

import csv
import math

from fbpbench.api import UserError
from fbpbench.results.read import PREDICTION_COLUMNS, PREDICTIONS, Result
from fbpbench.storage.csvtext import unguarded

Predictions = dict[tuple[int, int], dict[str, float | str]]
"""By seed and fold, then by image: a score or a class name."""


def read_predictions(result: Result) -> Predictions:
    path, scores = result.folder / PREDICTIONS, result.config["task"] == "regression"
    found: Predictions = {(split["seed"], split["fold"]): {} for split in result.splits}
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file)
        try:
            if tuple(next(reader, ())) != PREDICTION_COLUMNS:
                raise ValueError(f"the header is not {','.join(PREDICTION_COLUMNS)}")
            for seed, fold, image, value in (map(unguarded, row) for row in reader if row):
                split = found.get((int(seed), int(fold)))
                if split is None or image in split:
                    raise ValueError(f"{image} is repeated, or its split is not one of the run's")
                if scores and not math.isfinite(float(value)):
                    raise ValueError(f"the prediction is {value}")
                split[image] = float(value) if scores else value
        except (ValueError, csv.Error) as error:
            raise UserError(f"{path} row {reader.line_num} is damaged: {error}.") from error
    return found
