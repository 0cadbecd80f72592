"""What is known about classes by name: their colours, and Cityscapes' ids."""

import colorsys
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uda_seg.errors import UserError
from uda_seg.ops.losses import IGNORE

Pixels = NDArray[np.uint8]
MAX_CLASSES = IGNORE

CITYSCAPES = {
    "road": (7, "804080"),
    "sidewalk": (8, "f423e8"),
    "building": (11, "464646"),
    "wall": (12, "66669c"),
    "fence": (13, "be9999"),
    "pole": (17, "999999"),
    "traffic light": (19, "faaa1e"),
    "traffic sign": (20, "dcdc00"),
    "vegetation": (21, "6b8e23"),
    "terrain": (22, "98fb98"),
    "sky": (23, "4682b4"),
    "person": (24, "dc143c"),
    "rider": (25, "ff0000"),
    "car": (26, "00008e"),
    "truck": (27, "000046"),
    "bus": (28, "003c64"),
    "train": (31, "005064"),
    "motorcycle": (32, "0000e6"),
    "bicycle": (33, "770b20"),
}
COLOURS = {name: colour for name, (_, colour) in CITYSCAPES.items()}
COLOURS |= {"tree": "6b8e24", "sign": "dcdc01", "background": "202020"}


def checked_classes(names: Sequence[object]) -> tuple[str, ...]:
    classes = (names,) if isinstance(names, str) else tuple(str(name) for name in names)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"There are {len(classes)} classes, and a model takes from 2 to {MAX_CLASSES}. "
            "The background is a class too; merge classes by giving one name several values in label_map."
        )
    [(name, count)] = Counter(classes).most_common(1)
    if count > 1:
        raise UserError(f"The class '{name}' is listed {count} times. List each class once.")
    return classes


def palette(classes: Sequence[str]) -> Pixels:
    """(256, 3): the customary colour of a known class, a distinct one for any other, and black elsewhere."""
    colours = np.zeros((256, 3), np.uint8)
    for index, name in enumerate(classes):
        spread = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.9 - index % 3 * 0.2, 255 - index % 4 * 25)
        colours[index] = tuple(bytes.fromhex(COLOURS[name])) if name in COLOURS else spread
    return colours


def cityscapes_ids(classes: Sequence[str]) -> Pixels:
    """The label id that Cityscapes' server expects for each class index."""
    if unknown := [name for name in classes if name not in CITYSCAPES]:
        raise UserError(f"Cityscapes has no id for the class '{unknown[0]}'. Leave out label_ids=true.")
    return np.array([CITYSCAPES[name][0] for name in classes], np.uint8)
