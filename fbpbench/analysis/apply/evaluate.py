"""Tests a finished run's models on another dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from tabulate import tabulate
from torch import Tensor

from fbpbench import progress
from fbpbench.analysis.apply import earlier
from fbpbench.analysis.apply.predict import models_of, predict_with_each, require_models
from fbpbench.analysis.derive.save import Derived, save, source_of
from fbpbench.analysis.ground_truth import whole_test
from fbpbench.analysis.restore import restored_plugin
from fbpbench.api import Data, Dataset, Extra, Sample, Scale, UserError
from fbpbench.config.plugins import ConfiguredPlugin, choose_dataset
from fbpbench.config.request import PathArgument, Settings
from fbpbench.data.faces.aligned import FaceCounts
from fbpbench.data.faces.detection import detect
from fbpbench.data.images.decoding import Pinned
from fbpbench.data.images.duplicates import WHOLE
from fbpbench.data.images.guard import Guard
from fbpbench.data.load import DatasetNotFound, load_dataset, open_dataset
from fbpbench.results import wording
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import METRICS, ConfigRecord, Metrics, Options, Summary
from fbpbench.results.statistics.means import summarise
from fbpbench.results.statistics.scoring import Scorer
from fbpbench.results.statistics.significance import interval_over_images
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.training.model_files import Model, Seen, load_model, load_seen, model_file
from fbpbench.training.outputs import answers

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Evaluation:
    result: Result
    dataset: Options
    n_test: int
    n_overlap: int
    """How many images were left out because the run had trained on them, or on near copies."""
    same_scale: bool
    splits: list[dict[str, Any]]
    """For each of the run's models: its `seed`, its `fold` and its `metrics`."""
    averaged_models: Metrics
    """The metrics of the mean of the models' predictions."""
    saved: Result
    """The result that holds that mean, with its intervals."""

    @property
    def metrics(self) -> Summary:
        """The mean and deviation of the single models' metrics."""
        return summarise(self.splits)

    def frame(self) -> "pd.DataFrame":
        """A row for each model."""
        import pandas as pd

        return pd.DataFrame(
            [{"seed": s["seed"], "fold": s["fold"], **s["metrics"]} for s in self.splits]
        )

    def record(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "result"}
        saved = {"saved": self.saved.id, "intervals": self.saved.record["intervals"]}
        return {"run": self.result.id, "metrics": self.metrics, **fields, **saved}

    def __repr__(self) -> str:
        headings = METRICS["regression"] | METRICS["classification"]
        rows = [
            ["each model", *(wording.plus_minus(**value) for value in self.metrics.values())],
            ["models averaged", *map(wording.figure, self.averaged_models.values())],
        ]
        if spans := self.saved.record["intervals"]:
            ends = (map(wording.figure, spans.get(name, ())) for name in self.metrics)
            rows.append(["its 95% interval", *map(" to ".join, ends)])
        headers = ["", *(headings[name] for name in self.metrics)]
        text = (
            f"{wording.label(self.result)}, trained on {self.result.table[0]} and tested on "
            f"{self.n_test:,} images of {self.dataset['name']}\n\n"
            f"{tabulate(rows, headers, disable_numparse=True)}\n\n"
        )
        if self.n_overlap:
            text += f"Images left out because the run had trained on them: {self.n_overlap:,}."
        else:
            text += "The run had trained on none of this dataset's images, nor on a copy of one."
        if not self.same_scale:
            text += "\nThe two scales differ or are not declared, so only correlations apply."
        return text


@using_cache()
def evaluate(
    run: Run,
    dataset: Any,
    data_dir: PathArgument | None = None,
    set: Settings = (),
    device: str = "auto",
    out: PathArgument = "results",
) -> Evaluation:
    """Test a run's fitted models on all of another dataset, given as `fbpbench.run` takes it.

    Images that the run trained on, as its dataset or in any other way, are left out. The mean of
    the models' predictions is saved as a result under `out`. A final model takes no part.
    """
    result = load(run)
    require_models(result)
    chosen, folder = choose_dataset(dataset, data_dir, set)
    classifies = result.table[1] == "classification"
    first = load_model(model_file(result.folder, 1, 0))
    wanted: list[Extra] = ["classes"] if classifies else []
    other = open_dataset(chosen, folder, wanted)
    data = other.data
    guard = seen_images(result, first, other.has_faces)
    overlap = guard.finds(other.pinned(data.samples), Cache.default(), other.has_faces)
    samples = [sample for sample, seen in zip(data.samples, overlap, strict=True) if not seen]
    if len(samples) < 2:
        raise UserError(
            f"{sum(overlap)} of the {len(overlap)} images were trained on: none is left to test."
        )
    predictions_rank = first.scale.classes_ordered or not classifies
    ranked = predictions_rank and (samples[0].score is not None or data.scale.classes_ordered)
    same_scale = _same_scale(result, data)
    if not (ranked or same_scale):
        raise UserError("The classes differ and have no known order, so nothing can be compared.")

    def score(output: Tensor) -> Metrics:
        found = _correlations(output, samples) if ranked else {}
        if same_scale:
            predicted = answers(output, result.config["task"], data.scale.class_names)
            found |= Scorer(result.config["task"], data.scale).metrics(predicted, samples)
        return found

    files = other.pinned(samples)
    if any(result.maker_of(split).faces != "whole" for split in result.splits):
        faces = zip(samples, detect(files, Cache.default()), strict=True)
        FaceCounts.of({sample.id: face for sample, face in faces}).tell(f"of {chosen.name}")
    outputs = predict_with_each(result, files, models_of(result, result.splits), device)
    splits = [
        {"seed": split["seed"], "fold": split["fold"], "metrics": score(output)}
        for split, output in zip(result.splits, outputs, strict=True)
    ]
    mean = torch.stack(outputs).mean(0)
    derived = _derived(result, chosen, wanted, same_scale, mean)
    truth = whole_test(other, derived.config["task"], {sample.id for sample in samples})
    own = {} if chosen.found.versions else {"dataset": dataset}
    saved = load(save(derived, truth, out), **own)
    counts = len(samples), sum(overlap)
    return Evaluation(result, dict(chosen.record), *counts, same_scale, splits, score(mean), saved)


def _derived(
    result: Result,
    dataset: ConfiguredPlugin[Dataset],
    labels_read: Sequence[Extra],
    same_scale: bool,
    output: Tensor,
) -> Derived:
    """Across two scales the result is a regression, in which a class counts as its number."""
    task = result.config["task"] if same_scale else "regression"
    if task == "regression" and output.dim() > 1:
        output = output.argmax(1).float()
    config: ConfigRecord = {
        **result.config,
        "dataset": dict(dataset.record),
        "task": task,
        "protocol": "cross-dataset",
        "seeds": 1,
        "origin": "cross-dataset",
        "made_from": [result.id],
        "correlations_only": not same_scale,
    }
    config.pop("split_file", None)
    span, source = interval_over_images(result, result.primary), source_of(result)
    source["images"], source["metrics"] = result.record["data"]["images"], result.metrics
    source["interval"] = [round(end, 7) for end in span] if span else None
    departures = [key for key in result.record["departures"] if not key.startswith("dataset.")]
    first = result.splits[0]
    return Derived(
        config,
        result.record["name"],
        {(0, 1): answers(output, task, result.record["data"]["class_names"])},
        labels_read,
        result.record["backbone"],
        [*(f"dataset.{option}" for option in dataset.departures), *departures],
        [source],
        {(0, 1): {"n_train": first["n_train"], "n_synthetic": first["n_synthetic"]}},
        seconds=result.record.get("seconds"),
    )


def _same_scale(result: Result, data: Data) -> bool:
    trained, sample = result.record["data"], data.samples[0]
    if result.config["task"] == "classification":
        return sample.label is not None and list(data.scale.class_names) == trained["class_names"]
    return sample.score is not None and list(data.scale.score_range or ()) == trained["score_range"]


def _correlations(output: Tensor, samples: Sequence[Sample]) -> Metrics:
    """Where a side has only classes, their numbers stand in for scores."""
    predicted = (output if output.dim() == 1 else output.argmax(1)).tolist()
    rated = [Sample(s.id, s.image, s.label if s.score is None else s.score) for s in samples]
    found = Scorer("regression", Scale()).metrics(predicted, rated)
    return {name: found[name] for name in ("pcc", "srcc")}


def seen_images(result: Result, model: Model, faces: bool) -> Guard:
    """`model` is any of the run's models. `faces` says whether the faces will be compared."""
    seen = load_seen(result.folder)
    signatures = [*seen.signatures, *earlier.unrecorded_images(result, model)]
    return Guard(signatures, _own_images(result, seen) if faces and seen.lacks_faces else ())


def _own_images(result: Result, seen: Seen) -> list[Pinned]:
    """The images of the run's dataset that it trained on, from where it was or FBPBENCH_DATA."""
    known = {signature[:WHOLE] for signature in seen.signatures}
    folder = Path(seen.data_dir) if seen.data_dir and Path(seen.data_dir).exists() else None
    try:
        source = restored_plugin(result, "dataset", {})
        if not source.plugin.has_faces:
            return []
        dataset = load_dataset(source.name, source.plugin, folder, frozenset(), Cache.default())
        trained = [s for s in dataset.data.samples if dataset.signatures[s.id] in known]
        if len(trained) < result.splits[0]["n_train"]:
            raise UserError("The copy that was found lacks some of them.")
    except UserError as error:
        cause = "" if isinstance(error, DatasetNotFound) else error
        if "copy_test" in result.record["data"]:
            raise UserError(
                "The images that this run trained on are needed, to leave their copies out of the "
                f"test. Put the dataset under FBPBENCH_DATA, or back where it was. {cause}".strip()
            ) from error
        progress.note(
            "This run is from an earlier version, which kept nothing of the faces that it trained "
            "on. To leave cropped, turned or mirrored copies of them out too, run it again."
        )
        return []
    return dataset.pinned(trained)
