"""The square that an aligned face fills. A point is a complex number, x + iy, in pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Points = NDArray[np.complex128]

# The eyes, the nose and the corners of the mouth in an aligned square of side 1.
TEMPLATE: Points = np.array([0.36 + 0.44j, 0.64 + 0.44j, 0.5 + 0.59j, 0.385 + 0.73j, 0.615 + 0.73j])
MIDDLE = 0.24 + 0.32j, 0.52
"""The corner and the side of the part between the brows and the mouth. It has no hair and no
background, which many photos share."""
DETAIL_SIDE, DETAIL_LENGTH = 24, 512


@dataclass(frozen=True)
class Square:
    """A square in an image, which may be turned and may reach beyond the image."""

    corner: complex
    """Its top left."""
    edge: complex
    """From there to its top right."""

    @classmethod
    def around(cls, landmarks: Points) -> "Square":
        """The square whose template lies closest to five landmarks, by least squares."""
        spread = TEMPLATE - TEMPLATE.mean()
        edge = np.vdot(spread, landmarks - landmarks.mean()) / np.vdot(spread, spread)
        return cls(complex(landmarks.mean() - edge * TEMPLATE.mean()), complex(edge))

    @property
    def centre(self) -> complex:
        return self.corner + self.edge * (0.5 + 0.5j)

    def part(self, corner: complex, side: float) -> "Square":
        """A square inside this one, given in units of this one's side."""
        return Square(self.corner + self.edge * corner, self.edge * side)

    def cut(self, image: Image.Image, side: int) -> Image.Image:
        """Its content, upright and `side` pixels wide. What lies beyond the image is white."""
        corner, step, across, down = self.corner, self.edge / side, 1.0, 1.0
        if abs(step) > 1:  # `transform` does not average, so fine detail would turn into noise
            size = max(1, round(image.width / abs(step))), max(1, round(image.height / abs(step)))
            across, down = size[0] / image.width, size[1] / image.height
            image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3)
        xs = [across * value for value in (step.real, -step.imag, corner.real)]
        ys = [down * value for value in (step.imag, step.real, corner.imag)]
        affine, bicubic = Image.Transform.AFFINE, Image.Resampling.BICUBIC
        return image.transform((side, side), affine, xs + ys, bicubic, fillcolor="white")


def fine_detail(
    grey: NDArray[np.float64], finest: float = 0.8, coarsest: float = 2.5
) -> NDArray[np.int8]:
    """The detail of 48 × 48 pixels between two blurs, free of lighting and contrast, as 24 × 24
    numbers of a fixed length."""
    from scipy.ndimage import gaussian_filter  # slow to import

    detail = gaussian_filter(grey, finest) - gaussian_filter(grey, coarsest)
    detail /= np.sqrt(gaussian_filter(detail**2, 5)) + 2
    detail = detail.reshape(DETAIL_SIDE, 2, DETAIL_SIDE, 2).mean((1, 3))
    detail -= detail.mean()
    scaled: NDArray[np.float64] = detail * DETAIL_LENGTH / (np.linalg.norm(detail) + 1e-9)
    return scaled.round().clip(-127, 127).astype(np.int8)
