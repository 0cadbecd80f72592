"""An image with its mask drawn on it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from uda_seg.data.classes import COLOURS, Pixels
from uda_seg.data.formats.arrays import strips
from uda_seg.ops.losses import IGNORE

TINT, NONE = 0.5, -1
CLEAR_NOTE = "The background, or a class that covers most of an image, is left clear."
SIDE_PER_OUTLINE = 600  # pixels of the image's long side for each pixel of an outline's width


def overlay(pixels: Pixels, labels: Pixels, colours: Pixels, clear: int | None = None) -> Image.Image:
    """Each region is outlined in its colour, and tinted over the image's greys, so that its hue is the legend's.

    One class is left as it is: `clear`, or by default that of `clear_class`. Ignored pixels are darkened.
    """
    import cv2

    clear = clear_class(labels, colours) if clear is None else clear
    width = min(4, 1 + max(labels.shape) // SIDE_PER_OUTLINE)
    labels, square = np.ascontiguousarray(labels), np.ones((2 * width + 1,) * 2, np.uint8)
    picture = Image.new("RGB", labels.shape[::-1])
    for rows in strips(labels):
        plain = np.ascontiguousarray(pixels[rows])
        solid = cv2.applyColorMap(labels[rows], colours[:, None])
        grey = cv2.cvtColor(cv2.cvtColor(plain, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        drawn = cv2.addWeighted(solid, TINT, grey, 1 - TINT, 0)
        top = max(0, rows.start - width)
        outlines = cv2.morphologyEx(labels[top : rows.stop + width], cv2.MORPH_GRADIENT, square)
        cv2.copyTo(solid, outlines[rows.start - top :][: len(drawn)], drawn)
        cv2.copyTo(plain, (labels[rows] == clear).view(np.uint8), drawn)
        picture.paste(Image.fromarray(drawn), (0, rows.start))
    return picture


def thumbnails(pixels: Pixels, masks: Sequence[Pixels], colours: Pixels, side: int = 480) -> list[Image.Image]:
    """The image and its overlay with each mask, to be seen side by side. The last mask decides what is clear."""
    small = ImageOps.contain(Image.fromarray(pixels), (side, side))
    shrunk = [np.asarray(Image.fromarray(mask).resize(small.size, Image.Resampling.NEAREST)) for mask in masks]
    clear = clear_class(masks[-1], colours)
    return [small, *(overlay(np.asarray(small), mask, colours, clear) for mask in shrunk)]


def clear_class(labels: Pixels, colours: Pixels) -> int:
    """The background: the class that has its colour, or else one that covers most of the mask, or else NONE."""
    named = np.flatnonzero((colours == list(bytes.fromhex(COLOURS["background"]))).all(1))
    if len(named):
        return int(named[0])
    areas = np.array(Image.fromarray(labels).histogram()[:IGNORE])
    return int(areas.argmax()) if areas.max() > areas.sum() / 2 else NONE
