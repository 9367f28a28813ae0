"""Scores new images with a finished run's fitted models."""

import math
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from PIL import Image
from torch import Tensor

from fbpbench import progress
from fbpbench.analysis.apply import earlier
from fbpbench.analysis.apply.photos import AS_IT_IS, Photo, learnt_framing, photos_to_score
from fbpbench.analysis.restore import restored_pipeline
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.data.external import image_files
from fbpbench.data.faces.survey import survey
from fbpbench.data.images.decoding import READ_ERRORS, Pinned
from fbpbench.errors import indented_list
from fbpbench.hardware import Hardware
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.results.schema import Answer, SplitRecord
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.storage.files import content_digest, digest
from fbpbench.training.fitted import mean_prediction
from fbpbench.training.model_files import FINAL, Model, load_model, model_file
from fbpbench.training.outputs import answers, in_classes
from fbpbench.training.pipeline import Pipeline
from fbpbench.training.services.context import RunContext

if TYPE_CHECKING:
    import pandas as pd

Images = PathArgument | Image.Image | Iterable[PathArgument | Image.Image]
Models = Sequence[tuple[Result, Path]]
"""The file of each model, after the result with the options that trained it."""

_NORMAL_95 = 1.96


@using_cache()
def predict(
    run: Run,
    images: Images,
    fold: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    as_is: bool = False,
) -> "pd.DataFrame":
    """Score image files, the images in folders, or PIL images, with the mean of a run's models.

    A run's final model is used alone if it has one, unless `fold` or `seed` names other models.
    The table has a row for each image, in the order given and with the index of a Series. Its
    columns are `image`, `prediction`, for a regression `low` and `high`, which bound a 95%
    interval, and `note`. If the run learnt from faces, each photo is brought upright and to their
    framing, or gets no prediction, and `note` says which. `as_is` turns that off.
    """
    import pandas as pd

    result = load(run)
    require_models(result)
    if isinstance(images, pd.DataFrame):
        raise UserError(
            'Give the column of paths, as in ratings["image"], not the whole DataFrame.'
        )
    splits, predicted = _chosen_splits(result, fold, seed), dict[Pinned | None, Answer]()
    models = chosen_models(result, fold, seed)
    with TemporaryDirectory() as scratch:
        names, photos = framed_photos(result, images, as_is, Path(scratch))
        if scored := list(dict.fromkeys(photo.file for photo in photos if photo.file)):
            mean = mean_prediction(predict_with_each(result, scored, models, device))
            given = answers(mean, result.config["task"], result.record["data"]["class_names"])
            predicted.update(zip(scored, given, strict=True))
    table = pd.DataFrame({"image": names, "prediction": [predicted.get(p.file) for p in photos]})
    if result.config["task"] == "regression":
        scores = table["prediction"] = table["prediction"].astype(float)
        reach, limits = _NORMAL_95 * _error(splits), result.record["data"]["score_range"] or ()
        table["low"], table["high"] = ((scores + step).clip(*limits) for step in (-reach, reach))
    table["note"] = [photo.note for photo in photos]
    tell_refused(names, photos)
    if isinstance(images, pd.Series) and len(images) == len(table):
        table.index = images.index
    return table


def framed_photos(
    result: Result, images: Images, as_is: bool, scratch: Path
) -> tuple[list[str], list[Photo]]:
    """Each image's name, and what the models are given of it. New files go into `scratch`."""
    learnt = None if as_is else learnt_framing(result)
    names, files = _readable_images(images, scratch, faces=learnt is not None)
    if learnt is None:
        return names, [Photo(file, AS_IT_IS) for file in files]
    return names, photos_to_score(learnt, files, scratch)


def tell_refused(names: Sequence[str], photos: Sequence[Photo]) -> None:
    if refused := [f"{n}: {p.note}" for n, p in zip(names, photos, strict=True) if not p.file]:
        progress.note(f"Images without a prediction: {len(refused):,}{indented_list(refused)}")


def useful_decimals(result: Result) -> int:
    """Enough for two digits of the run's usual error: 2 on a scale of 1 to 5, 1 on 0 to 100."""
    scores = result.validation or result.metrics
    error = scores["rmse"]["mean"] if "rmse" in scores else None
    return min(6, max(0, 1 - math.floor(math.log10(error)))) if error else 3


def chosen_models(result: Result, fold: int | None, seed: int | None) -> Models:
    require_models(result)
    if fold is None and seed is None and (result.folder / FINAL).exists():
        return [(result, result.folder / FINAL)]
    return models_of(result, _chosen_splits(result, fold, seed))


def models_of(result: Result, splits: Sequence[SplitRecord]) -> Models:
    return [(result.maker_of(s), model_file(result.folder, s["fold"], s["seed"])) for s in splits]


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
    result: Result, files: Sequence[Pinned], models: Models, device: str
) -> list[Tensor]:
    """Each model's scores (N,), or its numbers for the dataset's classes (N, classes). A frozen
    backbone's features come from the cache."""
    images = [Path(str(file.file)) for file in files]
    digests = {image: file.digest for image, file in zip(images, files, strict=True)}
    exact = result.config["train"].get("precision") == "fp32"
    hardware = Hardware.choose(device, "fp32" if exact else "auto")
    progress.note(str(hardware))
    outputs, names = [], result.record["data"]["class_names"]
    for method, model in restored_models(models, hardware):
        method.context.remember(digests)
        output = method.predict(model, method.context.framing.images(images))
        outputs.append(in_classes(output, model.scale.class_names, names))
    return outputs


def restored_models(models: Models, hardware: Hardware) -> Iterator[tuple[Pipeline, Model]]:
    """One at a time, each checked against what it computed in the run."""
    methods: dict[str, Pipeline] = {}  # a tuned result has one for each cell that it took
    with progress.bar("Models", len(models)) as advance:
        for maker, file in models:
            model = load_model(file)
            if (method := methods.get(key := digest(maker.config))) is None:
                context = RunContext(hardware, Cache.default(), faces=maker.faces)
                method = methods[key] = restored_pipeline(maker, model.paths, context)
                earlier.require_same_start(maker, model, method)
            method.require_unchanged(model)
            yield method, model
            advance(1)


def _readable_images(given: object, scratch: Path, faces: bool) -> tuple[list[str], list[Pinned]]:
    """The name and the file of each image. One that cannot be read stops it all."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    named = [pair for n, item in enumerate(items, 1) for pair in _files(item, n, scratch)]
    if not named:
        raise UserError("There are no images to score.")
    try:
        files = [Pinned(path, content_digest(path)) for _, path in named]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    _, unreadable = survey({file.digest: file.file for file in files}, Cache.default(), faces)
    names = [name for name, _ in named]
    reasons = zip(names, (unreadable.get(file.digest) for file in files), strict=True)
    if faults := [f"{name}: {reason}" for name, reason in reasons if reason]:
        raise UserError(f"{len(faults)} of the images cannot be read:{indented_list(faults)}")
    return names, files


def _files(item: object, number: int, scratch: Path) -> list[tuple[str, Path]]:
    """A PIL image is saved, so that it is read by the same rules as a file."""
    if isinstance(item, Image.Image):
        name = str(getattr(item, "filename", "") or f"image {number}")
        path = scratch / f"{number}.{'tiff' if item.mode in ('CMYK', 'F', 'I') else 'png'}"
        try:
            image = item.convert("RGB") if item.mode in ("YCbCr", "HSV") else item
            image.save(path, exif=item.info.get("exif", b""), compress_level=1)
        except READ_ERRORS as error:
            raise UserError(f"Cannot read {name}: {error}.") from error
        return [(name, path)]
    if not isinstance(item, str | PathLike) or item == "":
        raise UserError(f"Image {number} is neither a path nor a PIL image, but {item!r:.40}.")
    path = Path(item).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    files = [Path(str(file)) for file in image_files(path)] if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path} has no images.")
    return [(str(file), file) for file in files]
