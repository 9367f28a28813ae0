"""Scores new images with a finished run's fitted models."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.analysis.photos import photos_to_score
from fbpbench.analysis.restore import restored_method
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.data import duplicates
from fbpbench.data.corpus import image_files
from fbpbench.data.images import Pinned
from fbpbench.errors import indented_list
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import Answer, SplitRecord
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.storage.files import content_digest, digest
from fbpbench.storage.provenance.stamp import changes
from fbpbench.training.context import RunContext
from fbpbench.training.hardware import Hardware
from fbpbench.training.method import Method, has_changed
from fbpbench.training.model_files import Model, load_model, model_file
from fbpbench.training.outputs import answers

if TYPE_CHECKING:
    import pandas as pd

_NORMAL_95 = 1.96


@using_cache()
def predict(
    run: Run,
    images: PathArgument | Iterable[PathArgument],
    fold: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    as_is: bool = False,
) -> "pd.DataFrame":
    """Score image files, or the images in folders, with the mean of a run's fitted models.

    `fold` and `seed` narrow the models. The table has the columns `image` and `prediction`, and
    for a regression `low` and `high`, which bound a 95% interval. If the run learnt from faces, an
    image with none gets no prediction, and a small face is cropped. `as_is` turns both off.
    """
    import pandas as pd

    result = load(run)
    require_models(result)
    paths = [images] if isinstance(images, str | PathLike) else images
    if isinstance(paths, pd.DataFrame):
        raise UserError(
            'Give the column of paths, as in ratings["image"], not the whole DataFrame.'
        )
    splits = _chosen_splits(result, fold, seed)
    photos = _readable_images(Path(path).expanduser() for path in paths)
    scored = photos if as_is else photos_to_score(result, photos)
    predicted: dict[Path, Answer] = {}
    if scored:
        mean = torch.stack(predict_with_each(result, list(scored.values()), splits, device)).mean(0)
        given = answers(mean, result.config["task"], result.record["data"]["class_names"])
        predicted = dict(zip(scored, given, strict=True))
    table = pd.DataFrame({"image": map(str, photos), "prediction": map(predicted.get, photos)})
    if result.config["task"] == "regression":
        scores = table["prediction"] = table["prediction"].astype(float)
        reach, limits = _NORMAL_95 * _error(splits), result.record["data"]["score_range"] or ()
        table["low"], table["high"] = ((scores + step).clip(*limits) for step in (-reach, reach))
    return table


def useful_decimals(result: Result) -> int:
    """Enough for two digits of the run's usual error: 2 on a scale of 1 to 5, 1 on 0 to 100."""
    scores = result.validation or result.metrics
    error = scores["rmse"]["mean"] if "rmse" in scores else None
    return min(6, max(0, 1 - math.floor(math.log10(error)))) if error else 3


def _chosen_splits(result: Result, fold: int | None, seed: int | None) -> list[SplitRecord]:
    splits = [s for s in result.splits if fold in (None, s["fold"]) and seed in (None, s["seed"])]
    if not splits:
        raise UserError(
            f"This run has folds 1 to {result.n_folds} and seeds 0 to {result.config['seeds'] - 1}."
        )
    return splits


def _error(splits: Sequence[SplitRecord]) -> float:
    """The root mean squared error on the validation images, or NaN if the run had none."""
    errors = [error for s in splits if (error := (s["validation"] or {}).get("rmse")) is not None]
    if not errors:
        progress.note("This run has no validation errors, so its predictions get no interval.")
    return math.sqrt(fmean(error**2 for error in errors)) if errors else math.nan


def require_models(result: Result) -> None:
    if result.origin == "imported":
        raise UserError(
            f"{result.folder} holds imported predictions, and no model to predict with."
        )
    if result.origin in ("ensemble", "cross-dataset"):
        raise UserError(
            f"{result.folder} has no models of its own. Use the runs that it was made from:"
            f"{indented_list(source['id'] for source in result.sources)}"
        )


def predict_with_each(
    result: Result,
    files: Sequence[Pinned],
    splits: Sequence[SplitRecord],
    device: str,
) -> list[Tensor]:
    """Each chosen model's scores (N,), or its numbers for the dataset's classes (N, classes)."""
    images = [Path(str(file.file)) for file in files]
    digests = {image: file.digest for image, file in zip(images, files, strict=True)}
    exact = result.config["train"].get("precision") == "fp32"
    hardware = Hardware.choose(device, "fp32" if exact else "auto")
    progress.note(str(hardware))
    methods: dict[str, Method] = {}  # a tuned result has one for each cell that it took
    outputs = []
    with progress.bar("Models", len(splits)) as advance:
        for split in splits:
            model = load_model(model_file(result.folder, split["fold"], split["seed"]))
            maker = result.maker_of(split)
            if (method := methods.get(key := digest(maker.config))) is None:
                context = RunContext(hardware, Cache.default(), faces=maker.faces)
                context.remember(digests)
                method = methods[key] = restored_method(maker, model.paths, context)
                if model.example is None and not model.frozen:
                    _require_same_start(result, method)
            method.require_unchanged(model)
            output = method.predict(model, method.context.framing.images(images))
            outputs.append(_in_dataset_classes(output, model, result))
            advance(1)
    return outputs


def _readable_images(paths: Iterable[Path]) -> dict[Path, Pinned]:
    """Each image in files and folders. One that cannot be read stops it all."""
    found: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        files = [Path(str(file)) for file in image_files(path)] if path.is_dir() else [path]
        if not files:
            raise UserError(f"{path} has no images.")
        found |= {file: content_digest(file) for file in files}
    if not found:
        raise UserError("There are no images to score.")
    _, unreadable = duplicates.sign({key: file for file, key in found.items()}, Cache.default())
    if faults := [f"{file}: {unreadable[key]}" for file, key in found.items() if key in unreadable]:
        raise UserError(f"{len(faults)} of the images cannot be read:{indented_list(faults)}")
    return {file: Pinned(file, key) for file, key in found.items()}


def _require_same_start(result: Result, method: Method) -> None:
    """A network that version 0.1.0 trained whole kept no example of its own. The run's stamp has
    the probe of the untrained backbone, which serves if that can still be built."""
    starts = None
    with suppress(UserError, OSError):
        starts = method.starting_points({})
    if starts and changes(result.record["stamp"], {"probe": [x for s in starts for x in s.sketch]}):
        raise has_changed(f"The backbone {method.backbones.name!r}")


def _in_dataset_classes(output: Tensor, model: Model, result: Result) -> Tensor:
    """A class that a model never saw in training comes just below its least likely one."""
    if result.config["task"] == "regression":
        return output
    names = result.record["data"]["class_names"]
    columns = torch.tensor([names.index(name) for name in model.scale.class_names])
    floor = output.amin(1, keepdim=True).expand(-1, len(names)) - 1e-3
    return floor.index_copy(1, columns, output)
