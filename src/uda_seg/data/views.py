"""Random scaled, cropped and mirrored views of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import Size
from uda_seg.errors import UserError, require_range
from uda_seg.keys import ActsIf
from uda_seg.ops.losses import IGNORE

IF_TARGET_IS_CROPPED = ActsIf(lambda _, run: run.reads_target or run.labelled, "This method never reads the target.")


@dataclass(frozen=True)
class Augmentation:
    """Each image is scaled by a uniform draw from its domain's range, and mirrored half the time with `flip`."""

    source_scale: Sequence[float] = (1.0, 1.0)
    target_scale: Annotated[Sequence[float], IF_TARGET_IS_CROPPED] = (1.0, 1.0)
    flip: bool = False

    def __post_init__(self) -> None:
        for key in ("source_scale", "target_scale"):
            if np.shape(scale := getattr(self, key)) != (2,):
                raise UserError(f"augment.{key}={scale} is not a range. Give [low,high], such as [0.5,2].")
            require_range(f"augment.{key}", scale[0], 0.01, 100)
            require_range(f"augment.{key}", scale[1], scale[0], 100)


@dataclass(frozen=True)
class View:
    """A crop at (top, left) of an image that was resized to `scaled`. Past the image's end it is padded."""

    scaled: Size
    crop: Size
    top: int
    left: int
    mirrored: bool

    @classmethod
    def draw(cls, rng: Generator, size: Sequence[int], crop: Size, scale: Sequence[float], flip: bool) -> View:
        factor = rng.uniform(scale[0], scale[1])
        height, width = (max(1, round(side * factor)) for side in size[:2])
        top, left = rng.integers([max(0, height - crop[0]) + 1, max(0, width - crop[1]) + 1]).tolist()
        return cls((height, width), crop, top, left, flip and rng.random() < 0.5)

    def around(self, rng: Generator, row: float, column: float) -> View:
        """This view, moved to a random place where it holds a point, given in shares of the image."""
        corner = np.multiply((row, column), self.scaled) - rng.integers(self.crop)
        top, left = np.clip(corner, 0, np.maximum(np.subtract(self.scaled, self.crop), 0)).astype(int).tolist()
        return replace(self, top=top, left=left)

    def image(self, pixels: Pixels) -> Pixels:
        return self._cut(pixels, Image.Resampling.BILINEAR, fill=127)

    def labels(self, labels: Pixels) -> Pixels:
        return self._cut(labels, Image.Resampling.NEAREST, fill=IGNORE)

    def inside(self, margins: Sequence[float] = (0, 0, 0, 0)) -> NDArray[np.bool_]:
        """True on the image but for its margins: top, bottom, left and right, as shares of it."""
        rows = (self.top + 0.5 + np.arange(self.crop[0])) / self.scaled[0]
        columns = (self.left + 0.5 + np.arange(self.crop[1])) / self.scaled[1]
        columns = columns[::-1] if self.mirrored else columns
        top, bottom, left, right = margins
        return np.outer((top < rows) & (rows < 1 - bottom), (left < columns) & (columns < 1 - right))

    def theta(self) -> NDArray[np.float32]:
        """(2, 3): from the view's coordinates (x, y), each from −1 to 1, to the whole image's."""
        height, width = np.divide(self.crop, self.scaled)
        y, x = 2 * np.divide((self.top, self.left), self.scaled) + (height, width) - 1
        return np.array([[-width if self.mirrored else width, 0, x], [0, height, y]], np.float32)

    def _cut(self, array: Pixels, resample: Image.Resampling, fill: int) -> Pixels:
        height, width = min(self.crop[0], self.scaled[0]), min(self.crop[1], self.scaled[1])
        if array.shape[:2] == self.scaled:
            part = array[self.top : self.top + height, self.left : self.left + width]
        else:
            part = self._resized_part(array, height, width, resample)
        if (height, width) != self.crop:
            padding = [(0, self.crop[0] - height), (0, self.crop[1] - width), (0, 0)]
            part = np.pad(part, padding[: part.ndim], constant_values=fill)
        return part[:, ::-1] if self.mirrored else part

    def _resized_part(self, array: Pixels, height: int, width: int, resample: Image.Resampling) -> Pixels:
        """Resizes only what the crop shows, with the border that the filter reads."""
        y, x = np.divide(array.shape[:2], self.scaled).tolist()
        top, bottom, left, right = (
            self.top * y,
            (self.top + height) * y,
            self.left * x,
            (self.left + width) * x,
        )
        border = math.ceil(max(x, y)) + 1
        row, column = max(0, int(top) - border), max(0, int(left) - border)
        part = Image.fromarray(array[row : int(bottom) + border, column : int(right) + border])
        box = (left - column, top - row, min(right - column, part.width), min(bottom - row, part.height))
        return np.asarray(part.resize((width, height), resample, box))
