"""Maps which parts of a photo raise or lower its score, and tests those maps.

A mask of 14 × 14 cells blends each picture that the model reads with a blurred copy. The map is the
integrated gradient (Sundararajan et al., 2017) from the blurred copy to the photo, taken for the
mask. It needs no particular layer, so it suits any backbone. Shapes: P pictures of a photo, which
are the whole of it and its aligned face, and G cells a side.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image, ImageFilter
from scipy.stats import wilcoxon
from torch import Tensor
from torch.nn.functional import interpolate

from fbpbench import progress
from fbpbench.analysis.apply.module import RunModel
from fbpbench.analysis.apply.outlet import new_folder, require_extra
from fbpbench.analysis.apply.predict import Images, chosen_models, framed_photos, tell_refused
from fbpbench.api import UserError
from fbpbench.config.request import PathArgument
from fbpbench.data.faces.geometry import TEMPLATE
from fbpbench.errors import lacks_memory
from fbpbench.results import wording
from fbpbench.results.read import Run, load
from fbpbench.storage.cache import using_cache
from fbpbench.storage.csvtext import csv_text
from fbpbench.storage.files import write_bytes

if TYPE_CHECKING:
    import pandas as pd

_CELLS, _STEPS, _BATCH = 14, 24, 8
_BLUR, _SHOWN = 1 / 12, 256  # the blur's deviation as a share of the side, and a figure's pixels
_HIDDEN, _CONTROLS = 0.1, 4  # the share of the cells that the test hides, and its other places
_LEAST_TESTED = 5  # with fewer photos, no p can be below 0.05


@dataclass(frozen=True, repr=False)
class Explanation:
    folder: Path
    table: "pd.DataFrame"
    """A row for each photo: its `image`, `figure`, `prediction` and `method`, and how far the
    prediction moves when the `salient` parts are hidden, and the same shapes `elsewhere`."""
    maps: Mapping[str, Tensor]
    """Under `whole` and `aligned`, what each cell adds to the prediction (photos, G, G)."""
    regions: Mapping[str, tuple[float, float]]
    """For aligned faces, each region's share of the maps' absolute values, and of the area."""
    p: float | None
    """Of Wilcoxon's one-sided test that `salient` is above `elsewhere`."""

    def __repr__(self) -> str:
        salient, elsewhere = self.table["salient"], self.table["elsewhere"]
        lines = [
            f"Hiding the most salient {_HIDDEN:.0%} of a photo moves its prediction by "
            f"{salient.mean():.4f} on average, and hiding as much elsewhere by "
            f"{elsewhere.mean():.4f}. It moves more for {(salient > elsewhere).sum():,} of "
            f"{len(salient):,} photos."
        ]
        if self.p is None:
            lines.append(f"A test of that needs {_LEAST_TESTED} photos whose predictions move.")
        else:
            verdict = "pass" if self.p < 0.05 else "do not pass"
            lines.append(f"The maps {verdict} Wilcoxon's test (p: {wording.p_value(self.p)}).")
        for name, (share, area) in self.regions.items():
            lines.append(f"{name}: {share:.1%} of the saliency, on {area:.1%} of the area")
        return "\n".join(lines)


@using_cache()
def explain(
    run: Run,
    images: Images,
    out: PathArgument,
    fold: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    as_is: bool = False,
) -> Explanation:
    """Draw a saliency map over each photo, in a new folder. The other arguments are `predict`'s.

    A classifier's map explains the share of the predicted class. A model that reads aligned faces
    also gets `mean.png`. The numbers go into `photos.csv`, `maps.npz` and `summary.txt`.
    """
    import pandas as pd

    require_extra("explain", "captum")
    result = load(run)
    models, rows, maps = chosen_models(result, fold, seed), [], []
    mean_face = np.zeros((_SHOWN, _SHOWN, 3))
    with new_folder(out) as folder, TemporaryDirectory() as scratch:
        names, photos = framed_photos(result, images, as_is, Path(scratch))
        tell_refused(names, photos)
        files = [(name, p.file) for name, p in zip(names, photos, strict=True) if p.file]
        if not files:
            raise UserError("No photo gets a score. --as-is takes every image as it is.")
        model = RunModel(result, models, device)
        with progress.bar("Explaining", len(files)) as advance:
            for number, (name, file) in enumerate(files, 1):
                pictures = model.pictures(file)
                masked = _Masked(model, pictures)
                maps.append(masked.saliency())
                figure = f"{number:0{len(str(len(files)))}}-{Path(name).stem[:40]}.png"
                _draw(model, pictures, maps[-1], masked.title, folder / figure)
                rows.append(
                    [name, figure, masked.prediction, masked.method, *masked.moves(maps[-1])]
                )
                if "aligned" in pictures:
                    mean_face += np.asarray(pictures["aligned"].resize((_SHOWN, _SHOWN)))
                advance(1)
        by_picture, regions = dict(zip(pictures, torch.stack(maps, 1), strict=True)), {}
        if "aligned" in by_picture:
            strength = by_picture["aligned"].abs().mean(0)
            face = Image.fromarray((mean_face / len(files)).astype(np.uint8))
            title = f"Mean absolute saliency of {len(files):,} faces"
            _draw(model, {"aligned": face}, strength[None], title, folder / "mean.png")
            regions = _regions(strength, _kept(model, "aligned"))
        columns = ["image", "figure", "prediction", "method", "salient", "elsewhere"]
        table = pd.DataFrame(rows, columns=columns)
        gains, p = table["salient"] - table["elsewhere"], None
        if (gains != 0).sum() >= _LEAST_TESTED:
            p = float(wilcoxon(gains, alternative="greater").pvalue)
        explanation = Explanation(Path(out).expanduser(), table, by_picture, regions, p)
        text = csv_text([columns, *table.round(6).itertuples(index=False)])
        write_bytes(folder / "photos.csv", text.encode(errors="backslashreplace"))
        write_bytes(folder / "summary.txt", f"{explanation}\n".encode())
        np.savez(folder / "maps.npz", **{key: own.numpy() for key, own in by_picture.items()})
    return explanation


class _Masked:
    """One photo's prediction, as a function of masks (N, P, G, G). A 0 blurs its cell."""

    def __init__(self, model: RunModel, pictures: Mapping[str, Image.Image]) -> None:
        small = {key: picture.resize((_SHOWN, _SHOWN)) for key, picture in pictures.items()}
        blurred = {
            key: p.filter(ImageFilter.GaussianBlur(_SHOWN * _BLUR)) for key, p in small.items()
        }
        self.model, device = model, model.hardware.device
        self.sharp, self.blurred = (model.pixels(p)[None].to(device) for p in (pictures, blurred))
        self.places = [list(pictures).index(view.faces) for view in model.views]
        self.nothing_hidden = torch.ones(1, len(pictures), _CELLS, _CELLS, device=device)
        output = model(self.sharp).flatten()
        self.column, self.value = int(output.argmax()), float(output.max())
        self.prediction: float | str = self.value
        self.method = "integrated gradients"
        self.title = f"Score {self.value:.2f}"
        if model.class_names:
            self.prediction = model.class_names[self.column]
            self.title = f"{self.prediction}: {self.value:.0%}"

    def __call__(self, masks: Tensor) -> Tensor:
        shown = masks.new_zeros(len(masks), *self.model.input_shape)
        for n, (view, place) in enumerate(zip(self.model.views, self.places, strict=True)):
            own = interpolate(masks[:, place, None], view.size, mode="bilinear", antialias=True)
            self.model.view(shown, n)[:] = own
        output: Tensor = self.model(self.blurred.lerp(self.sharp, shown))
        return output.reshape(len(masks), -1)[:, self.column]

    def saliency(self) -> Tensor:
        """(P, G, G). A head that counts votes or leaves torch has no gradient, so its map comes
        from hiding each 2 × 2 cells in turn."""
        from captum.attr import IntegratedGradients, Occlusion

        try:
            found = IntegratedGradients(self).attribute(
                self.nothing_hidden, n_steps=_STEPS, internal_batch_size=_BATCH
            )
        except RuntimeError as error:
            if lacks_memory(error):
                raise
            found = torch.zeros(())
        if not (found.any() and found.isfinite().all()):
            self.method = "occlusion"
            found = Occlusion(self).attribute(
                self.nothing_hidden, (1, 2, 2), perturbations_per_eval=_BATCH
            )
        saliency: Tensor = found[0].detach().float().cpu()
        return saliency

    def moves(self, saliency: Tensor) -> tuple[float, float]:
        """How far the prediction moves if the salient cells are hidden, and if the same shapes are
        hidden at other places. Cells that raise and lower it would cancel, so they take turns."""
        order, count = saliency.flatten().argsort(), round(_HIDDEN * saliency.numel())
        masks = torch.ones(2, saliency.numel())
        masks[0, order[:count]], masks[1, order[-count:]] = 0, 0
        masks = masks.view(2, *saliency.shape).to(self.sharp.device)
        shifts = np.random.default_rng(order.tolist()).integers(2, _CELLS - 1, (_CONTROLS, 2))
        placed = [masks, *(masks.roll(shift, (2, 3)) for shift in shifts.tolist())]
        salient, *others = (float((self(each) - self.value).abs().mean()) for each in placed)
        return salient, sum(others) / len(others)


def _kept(model: RunModel, faces: str) -> float:
    """The share of a picture's side that the model reads."""
    return next(view.size / view.resized for view in model.views if view.faces == faces)


def _regions(strength: Tensor, kept: float) -> dict[str, tuple[float, float]]:
    """Ellipses around the landmarks of the aligned face. An earlier one has what they share."""
    fine = interpolate(strength[None, None], _SHOWN, mode="bilinear")[0, 0].double().numpy()
    y, x = 0.5 + kept * ((np.indices(fine.shape) + 0.5) / _SHOWN - 0.5)
    ellipses: dict[str, tuple[Sequence[complex], float, float]] = {
        "Eyes and brows": (list(TEMPLATE[:2] - 0.02j), 0.11, 0.08),
        "Mouth": ([TEMPLATE[3:].mean() + 0.01j], 0.15, 0.07),
        "Nose": ([TEMPLATE[2] - 0.03j], 0.09, 0.1),
        "Rest of the face": ([0.5 + 0.54j], 0.31, 0.4),
        "Hair and background": ([0.5 + 0.5j], 1, 1),
    }
    free, regions = np.ones(fine.shape, bool), {}
    for name, (centres, wide, high) in ellipses.items():
        distances = [np.hypot((x - c.real) / wide, (y - c.imag) / high) for c in centres]
        own = free & (np.min(distances, 0) < 1)
        regions[name] = float(fine[own].sum() / (fine.sum() or 1)), float(own.mean())
        free &= ~own
    return regions


def _draw(
    model: RunModel, pictures: Mapping[str, Image.Image], maps: Tensor, title: str, file: Path
) -> None:
    """Each picture, and beside it the map over a grey copy. Red raises the prediction."""
    figure = Figure(figsize=(5.6 * len(pictures) + 1, 3.2), layout="constrained")
    panels, reach = figure.subplots(1, 2 * len(pictures)), float(maps.abs().max()) or 1
    for n, (faces, picture) in enumerate(pictures.items()):
        edge, aspect = _kept(model, faces), picture.height / picture.width
        small, whole = picture.resize((2 * _SHOWN, 2 * _SHOWN)), (-1, 1, -1, 1)
        panels[2 * n].imshow(small, extent=whole, aspect=aspect)
        panel = panels[2 * n + 1]
        style = {"cmap": "bwr", "vmin": -reach, "vmax": reach, "interpolation": "bicubic"}
        drawn = panel.imshow(maps[n].numpy(), extent=(-edge, edge, -edge, edge), **style)
        panel.imshow(small.convert("L"), "gray", extent=whole, aspect=aspect, alpha=0.4)
    for panel in panels:
        panel.set_axis_off()
    figure.colorbar(drawn, ax=panels, shrink=0.8, label="What a cell adds")
    figure.suptitle(title, parse_math=False)
    figure.savefig(file, dpi=150)
