"""Drawn faces. Simulated raters like a wide smile, large eyes and level features."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fbpbench.api import Data, Dataset, Extra, Files, Ratings, Sample, Scale, option

_SIZE, _CANVAS = 64, 256  # drawn large and scaled down, for smooth edges
_RATERS = 60


@dataclass(frozen=True)
class _Face:
    smile: float  # these three are standard normal
    eyes: float
    tilt: float
    long_hair: bool
    seed: int

    @property
    def appeal(self) -> float:
        return 3 + 0.65 * self.smile + 0.45 * self.eyes - 0.3 * (abs(self.tilt) - 0.8)


@dataclass(frozen=True)
class Demo(Dataset):
    needs_folder = False
    has_faces = False

    n_samples: int = option(400, "How many faces to draw.", least=20, most=1_000_000)
    seed: int = option(0, "The seed of the faces and their ratings.", least=0)

    def load(self, path: Path, wanted: frozenset[Extra], files: Files) -> Data:
        random = np.random.RandomState(self.seed)  # the one generator that NumPy never changes
        faces = {}
        for index in range(self.n_samples):
            smile, eyes, tilt = random.standard_normal(3).clip(-2.5, 2.5)
            face = _Face(smile, eyes, tilt, random.rand() < 0.5, random.randint(2**31))
            faces[f"face{index:04}.png"] = face

        def draw_all(folder: Path) -> None:
            for name, face in faces.items():
                _draw(face).save(folder / name)

        folder = files.derived([Path(__file__), self.n_samples, self.seed], draw_all)
        samples: list[Sample] = []
        given = {}
        for name, face in faces.items():
            ratings = (face.appeal + random.normal(0, 0.6, _RATERS)).round().clip(1, 5)
            given[name] = ratings
            counts = np.bincount(ratings.astype(int) - 1, minlength=5)
            samples.append(
                Sample(
                    name,
                    folder / name,
                    score=float(ratings.mean()),
                    label=int(counts.argmax()),
                    histogram=tuple((counts / _RATERS).tolist()),
                    subgroups={"hair": "long" if face.long_hair else "short"},
                    split="test" if len(samples) % 5 < 2 else "train",
                )
            )
        credit = "Synthetic: drawn faces and simulated raters. It says nothing about real faces."
        scale = Scale((1, 5), tuple("01234"), ratings=(1, 2, 3, 4, 5))
        raters = Ratings(given, _RATERS)
        return Data(samples, scale, (), credit, synthetic=True, ratings=raters, public_labels=True)


def _draw(face: _Face) -> Image.Image:
    random = np.random.RandomState(face.seed)

    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(random.randint(low, high, 3).tolist())

    image = Image.new("RGB", (_CANVAS, _CANVAS), colour(150, 240))
    pen = ImageDraw.Draw(image)
    x, y = 128 + random.uniform(-6, 6, 2)

    def ellipse(cx: float, cy: float, rx: float, ry: float, fill: tuple[int, ...]) -> None:
        pen.ellipse((cx - rx, cy - ry, cx + rx, cy + ry), fill)

    # Colours and proportions are random, and take no part in the score.
    width, height = random.uniform(76, 98), random.uniform(94, 112)
    ellipse(x, y + (14 if face.long_hair else -26), width + 14, height + 6, colour(20, 130))
    ellipse(x, y + 6, width, height, colour(150, 250))
    apart, radius = random.uniform(32, 42), 16 + 4 * face.eyes
    for side in (-1, 1):
        eye = x + side * apart, y - 22 + side * 5 * face.tilt
        ellipse(*eye, radius, radius, (255, 255, 255))
        ellipse(*eye, 0.65 * radius, 0.65 * radius, (20, 20, 40))
    pen.line((x, y - 4, x, y + random.uniform(14, 26)), (110, 90, 90), 6)
    half = random.uniform(38, 48)
    mouth = [
        (x + half * t, y + 60 + 13 * face.smile * (0.5 - t * t)) for t in np.linspace(-1, 1, 15)
    ]
    _draw_mouth(pen, mouth)
    return image.resize((_SIZE, _SIZE), Image.Resampling.LANCZOS)


def _draw_mouth(pen: ImageDraw.ImageDraw, points: Sequence[tuple[float, float]]) -> None:
    """A thick line from left to right, with a wedge at the outside of each bend. Pillow can round
    the bends itself, but its releases differ in the pixels that they fill."""
    colour, reach = (130, 20, 30), 5.5
    pen.line(points, colour, 13)
    slopes = [math.degrees(math.atan2(b[0] - a[0], a[1] - b[1])) for a, b in pairwise(points)]
    for (x, y), (before, after) in zip(points[1:-1], pairwise(slopes), strict=True):
        if before == after:
            continue
        sides = (before, after) if after < before else (before - 180, after - 180)
        pen.pieslice((x - reach, y - reach, x + reach, y + reach), min(sides), max(sides), colour)
        start, end = (
            (x + int(reach * math.cos(angle)), y + int(reach * math.sin(angle)))
            for angle in map(math.radians, sides)
        )
        pen.line([start, (x, y), end], colour, 3)
