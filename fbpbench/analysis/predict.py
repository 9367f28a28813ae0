"""Scores new images with a finished run's fitted models."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from fbpbench import progress
from fbpbench.analysis.restore import restored_method
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.data import duplicates
from fbpbench.data.corpus import image_files
from fbpbench.errors import indented_list
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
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


@using_cache()
def predict(
    run: Run,
    images: PathArgument | Iterable[PathArgument],
    fold: int | None = None,
    seed: int | None = None,
    device: str = "auto",
) -> "pd.DataFrame":
    """Score image files, or the images in folders, with the mean of a run's fitted models.

    `fold` and `seed` narrow the models. The table has the columns `image` and `prediction`.
    """
    import pandas as pd

    result = load(run)
    require_models(result)
    paths = [images] if isinstance(images, str | PathLike) else images
    if isinstance(paths, pd.DataFrame):
        raise UserError(
            'Give the column of paths, as in ratings["image"], not the whole DataFrame.'
        )
    digests = _readable_images(Path(path).expanduser() for path in paths)
    outputs = predict_with_each(result, digests, list(digests), fold, seed, device)
    mean = torch.stack(outputs).mean(0)
    predicted = answers(mean, result.config["task"], result.record["data"]["class_names"])
    return pd.DataFrame({"image": map(str, digests), "prediction": predicted})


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
    digests: Mapping[Path, str],
    images: list[Path],
    fold: int | None,
    seed: int | None,
    device: str,
) -> list[Tensor]:
    """Each chosen model's scores (N,), or its numbers for the dataset's classes (N, classes)."""
    splits = [s for s in result.splits if fold in (None, s["fold"]) and seed in (None, s["seed"])]
    if not splits:
        raise UserError(
            f"This run has folds 1 to {result.n_folds} and seeds 0 to {result.config['seeds'] - 1}."
        )
    hardware = Hardware.choose(device, splits[0]["hardware"]["precision"])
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


def _readable_images(paths: Iterable[Path]) -> dict[Path, str]:
    """The hash of each image in files and folders. One that cannot be read stops it all."""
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
    return found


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
