"""The way in for outside code: a protocol's split goes out, and predictions come back."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fbpbench.analysis.derive.save import Derived, save, without_method
from fbpbench.api import Dataset, Extra, Task, UserError
from fbpbench.config.plugins import ConfiguredPlugin, choose_dataset
from fbpbench.config.request import PathArgument, Request, Settings, path_of
from fbpbench.data.load import open_dataset
from fbpbench.data.reading.predictions import read_answers
from fbpbench.data.record import Answers, GroundTruth
from fbpbench.data.splits.protocols import make_splits
from fbpbench.results.read import load
from fbpbench.results.result import Result
from fbpbench.results.schema import BackboneRecord
from fbpbench.storage.cache import using_cache

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class _Setting:
    request: Request
    dataset: ConfiguredPlugin[Dataset]
    wanted: frozenset[Extra]
    truth: GroundTruth


@using_cache()
def splits(
    dataset: Any,
    data_dir: PathArgument | None = None,
    task: Task = "regression",
    protocol: str | None = None,
    split_file: PathArgument | None = None,
    set: Settings = (),
    labels: bool = False,
) -> "pd.DataFrame":
    """The split that `run` would use with these options, with a row for each image.

    On one split the column `split` says `train`, `test` or `unused`. Over folds, `fold` is the fold
    that tests the image, and `leave_out_of` lists any other folds that must not train on it.
    `labels` adds each image's `score` or `class`.
    """
    import pandas as pd

    truth = _setting(dataset, data_dir, task, protocol, split_file, set).truth
    trained = {split.fold: {s.id for s in split.train} for split in truth.splits.splits}
    data, rows = truth.dataset.data, []
    for sample in data.samples:
        row: dict[str, object] = {"image": sample.id}
        tested = truth.splits.folds.get(sample.id)
        barred = [fold for fold, ids in trained.items() if fold != tested and sample.id not in ids]
        if len(trained) == 1:
            row["split"] = "test" if tested else "unused" if barred else "train"
        else:
            row |= {"fold": tested or "unused", "leave_out_of": " ".join(map(str, barred))}
        if labels and task == "regression":
            row["score"] = sample.score
        elif labels:
            row["class"] = data.scale.class_names[sample.label or 0]
        rows.append(row)
    return pd.DataFrame(rows)


@using_cache()
def import_predictions(
    predictions: "PathArgument | pd.DataFrame | pd.Series",
    dataset: Any,
    name: str,
    data_dir: PathArgument | None = None,
    task: Task = "regression",
    protocol: str | None = None,
    split_file: PathArgument | None = None,
    set: Settings = (),
    out: PathArgument = "results",
    column: str | None = None,
) -> Result:
    """Score predictions that outside code made, and save them as a result marked as imported.

    `predictions` is a table file or a DataFrame with the columns `image` and `prediction`, and
    optionally `fold` and `seed`. It may also be a Series whose index names the images. `column` is
    the header of the predictions, if it is another. The other options define the split, as they do
    for `run`.
    """
    if not (isinstance(name, str) and name.strip()):
        raise UserError("--name must say what tables should call the method.")
    setting = _setting(dataset, data_dir, task, protocol, split_file, set)
    request, source, truth = setting.request, setting.dataset, setting.truth
    answers = _answers(predictions, truth, task, column)
    config: dict[str, Any] = {
        "dataset": dict(source.record),
        "task": task,
        "protocol": request.chosen_protocol,
        "preset": request.chosen_preset(source.name),
        "seeds": len({seed for seed, _ in answers}),
        "origin": "imported",
        "made_from": [name],
    }
    if file := path_of(split_file):
        config["split_file"] = file.name
    derived = Derived(
        without_method(config, "imported"),
        name,
        answers,
        list(setting.wanted),
        BackboneRecord(trained_on="unknown", parameters=0),
        [f"dataset.{option}" for option in source.departures],
    )
    own = {} if source.found.versions else {"dataset": dataset}
    return load(save(derived, truth, out), **own)


def _setting(
    dataset: Any,
    data_dir: PathArgument | None,
    task: Task,
    protocol: str | None,
    split_file: PathArgument | None,
    settings: Settings,
) -> _Setting:
    request = Request.of(
        {"data_dir": data_dir, "task": task, "protocol": protocol, "split_file": split_file}
    )
    source, folder = choose_dataset(dataset, data_dir, settings)
    wanted = request.wanted | frozenset(source.plugin.wants())
    loaded = open_dataset(source, folder, wanted, task)
    made = make_splits(loaded, request.chosen_protocol, path_of(split_file))
    return _Setting(request, source, wanted, GroundTruth(loaded, made))


def _answers(table: object, truth: GroundTruth, task: Task, column: str | None) -> Answers:
    """A DataFrame is read by the same rules as a file."""
    if isinstance(table, str | PathLike):
        return read_answers(Path(table).expanduser(), truth.dataset, truth.splits, task, column)
    import pandas as pd

    if isinstance(table, pd.Series) and not isinstance(table.index, pd.RangeIndex):
        index = table.index.names if table.index.nlevels > 1 else ["image"]
        table = table.rename_axis(index).to_frame(column or "prediction")
    if not isinstance(table, pd.DataFrame):
        raise UserError(
            f"This {type(table).__name__} does not say which image each prediction is for. Give a "
            "file or a DataFrame with the columns 'image' and 'prediction', or a Series whose "
            "index names the images."
        )
    with TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "DataFrame"), index=any(table.index.names))
        return read_answers(path, truth.dataset, truth.splits, task, column)
