"""ProDA's strong augmentation: a mirror, two of fourteen operations, and a cut-out."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageOps

from uda_seg.data.classes import Pixels

FILL = 127


def _enhance(kind: type) -> Callable[[Image.Image, int], Image.Image]:
    return lambda image, level: kind(image).enhance(0.05 + 0.09 * level)


def _rotation(level: int, width: int, height: int) -> list[list[float]]:
    cos, sin, x, y = (
        math.cos(math.radians(3 * level)),
        math.sin(math.radians(3 * level)),
        width / 2,
        height / 2,
    )
    return [[cos, -sin, x - cos * x + sin * y], [sin, cos, y - sin * x - cos * y]]


RECOLOURINGS: list[Callable[[Image.Image, int], Image.Image]] = [
    lambda image, level: image,
    lambda image, level: ImageOps.autocontrast(image),
    lambda image, level: ImageOps.equalize(image),
    *map(_enhance, (ImageEnhance.Brightness, ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Sharpness)),
    lambda image, level: ImageOps.posterize(image, 4 + int(0.4 * level)),
    lambda image, level: ImageOps.solarize(image, 256 - int(25.6 * level)),
]
# Each takes a signed level and the image's size, and maps the pixels of the result to those of the input.
WARPS: list[Callable[[int, int, int], list[list[float]]]] = [
    _rotation,
    lambda level, width, height: [[1, 0.03 * level, 0], [0, 1, 0]],
    lambda level, width, height: [[1, 0, 0], [0.03 * level, 1, 0]],
    lambda level, width, height: [[1, 0, 0.03 * level * width], [0, 1, 0]],
    lambda level, width, height: [[1, 0, 0], [0, 1, 0.03 * level * height]],
]


def strong_view(pixels: Pixels, rng: Generator) -> tuple[Pixels, NDArray[np.bool_], NDArray[np.float32]]:
    """The view, where it shows the input, and the map (2, 3) from its coordinates (−1 to 1) to the input's."""
    height, width = pixels.shape[:2]
    image, shown, matrix = Image.fromarray(pixels), Image.new("L", (width, height), 1), np.eye(3)

    def warp(rows: list[list[float]]) -> None:
        nonlocal image, shown, matrix
        affine = Image.Transform.AFFINE, [*rows[0], *rows[1]]
        image = image.transform(image.size, *affine, Image.Resampling.BILINEAR, fillcolor=(FILL,) * 3)
        shown, matrix = shown.transform(image.size, *affine), matrix @ np.array([*rows, [0, 0, 1]])

    if rng.random() < 0.5:
        warp([[-1, 0, width], [0, 1, 0]])
    for operation in rng.integers(len(RECOLOURINGS) + len(WARPS), size=2).tolist():
        level, sign = int(rng.integers(1, 10)), int(rng.choice([-1, 1]))
        if rng.random() < 0.5:
            continue
        if operation < len(WARPS):
            warp(WARPS[operation](sign * level, width, height))
        else:
            image = RECOLOURINGS[operation - len(WARPS)](image, level)

    view, visible, side = np.array(image), np.array(shown, bool), min(height, width) // 3
    top, left = np.maximum(rng.integers([height, width]) - side // 2, 0)
    hole = np.s_[top : top + side, left : left + side]
    view[hole], visible[hole] = FILL, False
    to_unit = np.array([[2 / width, 0, -1], [0, 2 / height, -1], [0, 0, 1]])
    return view, visible, (to_unit @ matrix @ np.linalg.inv(to_unit))[:2].astype(np.float32)
