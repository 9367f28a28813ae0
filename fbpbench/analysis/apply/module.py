"""A finished run's models as one torch module, with the framing that its input needs."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fbpbench.analysis.apply.predict import Models, chosen_models, framed_photos, restored_models
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.data.faces.aligned import aligned
from fbpbench.data.images.decoding import Pinned, decode, squared
from fbpbench.hardware import Hardware
from fbpbench.results.read import Run, load
from fbpbench.results.result import Result
from fbpbench.storage.cache import Cache, using_cache
from fbpbench.training.fitted import FittedModels
from fbpbench.training.samples.crops import middle


class RunModel(FittedModels):
    def __init__(self, result: Result, models: Models, device: str) -> None:
        classifies = result.config["task"] == "classification"
        super().__init__(result.record["data"]["class_names"] if classifies else ())
        self.result, self.hardware = result, Hardware.choose(device, "fp32")
        for pipeline, fitted in restored_models(models, self.hardware):
            self.add(pipeline, fitted)
        try:
            self.eval().requires_grad_(False).to(self.hardware.device)
        except TypeError as error:  # MPS has no float64
            raise UserError(f"This head cannot run on {device}. Use the device cpu.") from error

    @using_cache()
    def preprocess(self, image: PathArgument | Image.Image, as_is: bool = False) -> Tensor:
        """The input (C, side, side) for one photo, framed as `predict` frames it."""
        with TemporaryDirectory() as scratch:
            names, photos = framed_photos(self.result, image, as_is, Path(scratch))
            if len(photos) > 1:
                raise UserError(f"preprocess takes one image, and was given {len(photos):,}.")
            if photos[0].file is None:
                raise UserError(f"{names[0]} gets {photos[0].note}. as_is=True takes any image.")
            return self.pixels(self.pictures(photos[0].file))

    def pictures(self, photo: Pinned) -> dict[str, Image.Image]:
        """The framed photo under `whole`, and its face under `aligned`, as far as they are read."""
        files = {view.faces: photo for view in self.views}
        if "aligned" in files:
            (files["aligned"],) = aligned([photo], Cache.default())
        return {faces: decode(file) for faces, file in files.items()}

    def pixels(self, pictures: Mapping[str, Image.Image]) -> Tensor:
        pixels = torch.zeros(1, *self.input_shape)
        for place, view in enumerate(self.views):
            resized = np.array(squared(pictures[view.faces], (view.resized, view.interpolation)))
            whole = torch.from_numpy(resized).permute(2, 0, 1)
            self.view(pixels, place)[0] = middle(whole, view.size) / 255
        return pixels[0]


@using_cache()
def model(
    run: Run, fold: int | None = None, seed: int | None = None, device: str = "cpu"
) -> RunModel:
    """The models that `predict` would use, as one differentiable torch module in float32.

    >>> network = model(result)
    >>> scores = network(torch.stack([network.preprocess(photo) for photo in photos]))

    A classifier gives the share of each of its `class_names`. The module is in evaluation mode,
    and its weights need no gradient until you call `requires_grad_()`.
    """
    result = load(run)
    return RunModel(result, chosen_models(result, fold, seed), device)
