"""Puts a run's predictions beside the labels in the user's own copy of the dataset."""

from collections.abc import Container
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from fbpbench import progress
from fbpbench.analysis.restore import restored_plugin
from fbpbench.api import Task, UserError
from fbpbench.config.objects import dataset_and_folder
from fbpbench.config.request import path_of
from fbpbench.data.load import (
    DatasetNotFound,
    LoadedDataset,
    open_dataset,
    require_target,
)
from fbpbench.data.reading.files import DataFiles
from fbpbench.data.record import GroundTruth, data_record
from fbpbench.data.splits.protocols import Split, Splits, from_folds, make_splits
from fbpbench.results import earlier
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache

Labelled = Any
"""Where the labels are: the dataset's folder or zip, or the DataFrame that the run was given."""


def whole_test(dataset: LoadedDataset, task: Task, tested: Container[str]) -> GroundTruth:
    """One split that tests these ids and trains on nothing. In a regression, the numbers of the
    classes stand in for scores that the dataset lacks."""
    samples = dataset.data.samples
    if task == "regression":
        samples = [replace(s, score=s.label) if s.score is None else s for s in samples]
    test = [sample for sample in samples if sample.id in tested]
    splits = Splits([Split(1, [], test, 0)], "whole", {sample.id: 1 for sample in test})
    return GroundTruth(replace(dataset, data=replace(dataset.data, samples=samples)), splits)


def ground_truth(result: Result, data_dir: Labelled, split_file: Path | None = None) -> GroundTruth:
    """Refuses a copy of the dataset whose images, labels or splits are not those of the run."""
    source, config = restored_plugin(result, "dataset", {}), result.config
    data, edition = result.record["data"], earlier.copy_test(result.record)
    is_path = isinstance(data_dir, str | PathLike | None)
    folder = path_of(data_dir) if is_path else dataset_and_folder(data_dir, None)[1]
    wanted = frozenset(data["labels_read"])
    files = DataFiles(Cache.default(), of_finished_run=True)
    task = None if result.origin == "cross-dataset" else config["task"]
    dataset = open_dataset(source, folder, wanted, task, files=files, edition=edition)
    if result.origin == "cross-dataset":
        names = result.predictions_by_split()[0, 1]
        tested = {name for name in dataset.digests if dataset.public(name) in names}
        whole = whole_test(dataset, config["task"], tested)
        dataset, splits = whole.dataset, whole.splits
        require_target(dataset, source, config["task"])
    else:
        splits = _splits(result, dataset, split_file)

    found = splits.fingerprint(config["task"], dataset.data.scale)
    if found != result.record["fingerprint"] or len(splits.splits) != result.n_folds:
        message = (
            f"{result.folder} was not made with this copy's image names, labels and split: its "
            f"fingerprint is {result.record['fingerprint']} ({result.n_images} samples), and this "
            f"copy's is {found} ({len(splits.folds)} samples)."
        )
        if config["protocol"] == "split-file":
            message += " If its split file left images unused, give it to `verify --split-file`."
        raise UserError(message)
    # The bytes of a file that is drawn here depend on the build of Pillow that compresses it.
    drawn = dataset.data.synthetic and not source.plugin.needs_folder
    if not drawn and not earlier.same_images(data, data_record(dataset, splits)):
        raise UserError(
            f"{result.folder} was made on different images than this copy has. The names and the "
            "labels agree, but the image files do not."
        )
    return GroundTruth(dataset, splits)


def optional_ground_truth(result: Result, data_dir: Labelled) -> GroundTruth | None:
    """With no `data_dir`, the labels are used only if FBPBENCH_DATA has the run's own copy."""
    try:
        return ground_truth(result, data_dir)
    except UserError as error:
        if data_dir is not None:
            raise
        if not isinstance(error, DatasetNotFound):
            progress.note(f"Going on without the labels. {error}")
        return None


def _splits(result: Result, dataset: LoadedDataset, split_file: Path | None) -> Splits:
    protocol = result.config["protocol"]
    if protocol != "split-file" and split_file:
        raise UserError(f"This run used the protocol {protocol}, not a split file.")
    if protocol != "split-file" or split_file:
        return make_splits(dataset, protocol, split_file, quiet=True)
    predictions = result.predictions_by_split()
    tested = {name: fold for (_, fold), names in predictions.items() for name in names}
    folds = {s.id: tested.get(dataset.public(s.id), 0) for s in dataset.data.samples}
    return from_folds(dataset, folds, "file")
