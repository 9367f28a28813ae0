"""Lets a torch module stand for a backbone, and a DataFrame for a dataset."""

import sys
from copy import deepcopy
from dataclasses import dataclass
from os.path import isfile
from pathlib import Path
from typing import Any

from fbpbench.api import Backbone, Encoder, Interpolation, Preprocess, UserError, option
from fbpbench.config.registry import discover
from fbpbench.config.request import PathArgument, path_of
from fbpbench.storage.cache import Cache
from fbpbench.storage.files import digest

_TABLE_DATASET = "folder"


@dataclass(frozen=True)
class ModuleBackbone(Backbone):
    """The defaults are the size and normalisation of most networks trained on ImageNet."""

    module: Any = None
    size: int = option(224, "The side of the input, in pixels.", least=1, most=2048)
    mean: tuple[float, float, float] = option(
        (0.485, 0.456, 0.406), "Subtracted from red, green and blue."
    )
    std: tuple[float, float, float] = option(
        (0.229, 0.224, 0.225), "Then each colour is divided by this."
    )
    interpolation: Interpolation = option("bicubic", "How images are resized.")
    trained_on: str = option("unknown", "What tables say that it was pre-trained on.")

    def build(self) -> Encoder:
        preprocess = Preprocess(self.size, self.mean, self.std, self.interpolation)
        # Each split trains a copy, so the user's module never changes.
        return Encoder(deepcopy(self.module), preprocess, self.trained_on, channels_last=False)


def as_backbone(given: Any) -> ModuleBackbone | None:
    """None unless `given` is a torch module or an `Encoder`."""
    if isinstance(given, Encoder):
        return ModuleBackbone(
            _snapshot(given.module), **vars(given.preprocess), trained_on=given.trained_on
        )
    if not _is_instance(given, "torch.nn", "Module"):
        return None
    # timm's models, and open_clip's image towers, say how they expect their input.
    known = getattr(given, "pretrained_cfg", None) or getattr(given, "preprocess_cfg", None) or {}
    values = {key: known[key] for key in ("mean", "std", "interpolation") if key in known}
    if size := known.get("input_size") or known.get("size"):
        values["size"] = size if isinstance(size, int) else size[-1]
    return ModuleBackbone(_snapshot(given), **values)


def dataset_and_folder(dataset: Any, data_dir: PathArgument | None) -> tuple[Any, Path | None]:
    """A DataFrame becomes a label table in the cache, so it is read by the same rules as a file.
    Its relative image paths start at `data_dir`, or else at the current folder."""
    if _is_instance(dataset, "pandas", "Series"):
        raise UserError(
            "A Series cannot be a dataset. Give a DataFrame with a column 'image' of paths, and a "
            "column 'score' or 'class'."
        )
    folder = path_of(data_dir)
    if not _is_instance(dataset, "pandas", "DataFrame"):
        return dataset, folder
    base, frame = folder or Path.cwd(), dataset.reset_index(drop=not any(dataset.index.names))
    for column in frame.select_dtypes(exclude="number"):
        paths = [base / Path(str(cell)).expanduser() for cell in frame[column]]
        if any(map(isfile, paths)):
            frame[column] = paths
    content = frame.to_csv(index=False).encode()

    def write(home: Path) -> None:
        (home / "DataFrame.csv").write_bytes(content)

    table = Cache.default().folder(digest(content.hex()), write) / "DataFrame.csv"
    if implied := implied_options(dataset):
        reader: Any = discover().find("dataset", _TABLE_DATASET).load()
        return reader(**implied), table
    return _TABLE_DATASET, table


def implied_options(dataset: Any) -> dict[str, Any]:
    """The `dataset` options that a DataFrame's types imply: the order of its classes."""
    for header in dataset.columns if _is_instance(dataset, "pandas", "DataFrame") else ():
        dtype = dataset.dtypes[header]
        if str(header).lower() in ("class", "label") and getattr(dtype, "ordered", False):
            return {"class_names": tuple(map(str, dtype.categories))}
    return {}


def _snapshot(module: Any) -> Any:
    """Whether the user's module is in training mode must not make it another backbone."""
    return deepcopy(module).eval()


def _is_instance(value: object, module: str, cls: str) -> bool:
    """Without importing the module: if it is not loaded, the value cannot be one of its objects."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], cls))
