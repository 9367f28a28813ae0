"""Tests a finished run's models on another dataset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate

from fbpbench.analysis.predict import predict
from fbpbench.api import Data, Dataset, Extra, Sample, UserError
from fbpbench.config.resolve import ConfiguredPlugin
from fbpbench.data import duplicates
from fbpbench.data.load import load_dataset, require_usable
from fbpbench.results import metrics, summary
from fbpbench.results.read import METRICS, Result, summarise
from fbpbench.storage.cache import Cache
from fbpbench.training import model_files


def evaluate(
    result: Result, dataset: ConfiguredPlugin[Dataset], data_dir: Path | None, device: str
) -> dict[str, Any]:
    seen = model_files.load_seen(result.folder)
    wanted: set[Extra] = {"classes"} if result.config["task"] == "classification" else set()
    checked = load_dataset(
        dataset.name, dataset.plugin, data_dir, frozenset(wanted), Cache.default()
    )
    data = checked.data
    require_usable(data, dataset.plugin.skip_bad)
    overlap = duplicates.among([checked.signatures[s.id] for s in data.samples], seen)
    samples = [sample for sample, known in zip(data.samples, overlap, strict=True) if not known]
    if len(samples) < 2:
        raise UserError(
            f"{sum(overlap)} of the {len(overlap)} images were trained on: none is left to test."
        )
    first = result.splits[0]
    ordered = model_files.load(result.folder, first["fold"], first["seed"]).scale.classes_ordered
    ranked = (ordered or not wanted) and (
        samples[0].score is not None or data.scale.classes_ordered
    )
    if not (ranked or _same_scale(result, data)):
        raise UserError("The classes differ and have no known order, so nothing can be compared.")

    digests = {sample.image: checked.digests[sample.id] for sample in samples}
    outputs = predict(result, [sample.image for sample in samples], digests, None, None, device)
    each = [
        {
            "seed": s["seed"],
            "fold": s["fold"],
            "metrics": _score(guesses, samples, result, data, ranked),
        }
        for s, guesses in zip(result.splits, outputs.answers(), strict=True)
    ]
    return {
        "run": result.id,
        "dataset": dataset.record,
        "n_test": len(samples),
        "n_overlap": sum(overlap),
        "same_scale": _same_scale(result, data),
        "metrics": summarise(each),
        "averaged_models": _score(outputs.averaged(), samples, result, data, ranked),
        "splits": each,
    }


def describe(result: Result, record: Mapping[str, Any]) -> str:
    headings = METRICS["regression"] | METRICS["classification"]
    rows = [
        ["each model", *(summary.plus_minus(**value) for value in record["metrics"].values())],
        ["models averaged", *map(summary.figure, record["averaged_models"].values())],
    ]
    table = tabulate(
        rows, ["", *map(headings.__getitem__, record["metrics"])], disable_numparse=True
    )
    unlike = "\nThe two datasets' scales differ or are not declared, so only correlations apply."
    return (
        f"{summary.label(result)}, trained on {result.config['dataset']['name']} and tested on "
        f"{record['n_test']:,} images of {record['dataset']['name']}\n\n{table}\n\n"
        f"{record['n_overlap']:,} more images were left out, as copies of training images."
        + unlike
        * (not record["same_scale"])
    )


def _same_scale(result: Result, data: Data) -> bool:
    trained, sample = result.record["data"], data.samples[0]
    if result.config["task"] == "classification":
        return sample.label is not None and list(data.scale.class_names) == trained["class_names"]
    return sample.score is not None and list(data.scale.score_range or ()) == trained["score_range"]


def _score(
    guesses: Sequence[float | str],
    samples: Sequence[Sample],
    result: Result,
    data: Data,
    ranked: bool,
) -> metrics.Metrics:
    """Where a side has only classes, their numbers stand in for scores."""
    names, found = result.record["data"]["class_names"], metrics.Metrics()
    if ranked:
        predicted = torch.tensor([names.index(g) if isinstance(g, str) else g for g in guesses])
        rated = torch.tensor([s.label if s.score is None else s.score for s in samples])
        correlations = metrics.regression_metrics(predicted, rated)
        found = {name: correlations[name] for name in ("pcc", "srcc")}
    if _same_scale(result, data):
        found |= metrics.overall(guesses, samples, result.config["task"], data.scale)
    return found
