"""LabelMe's JSON files: one for each image."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from uda_seg.data.formats import annotations
from uda_seg.data.formats.annotations import (
    MALFORMED,
    Annotation,
    Figure,
    Region,
    Shape,
    cause,
    checked_points,
    reading,
)
from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.memo import remembered
from uda_seg.errors import UserError

WITHOUT_AREA = ("point", "points", "line", "linestrip")
CORNER_BYTES = 16


@remembered(2**18)
def read_labelme(path: Path) -> Annotation:
    content = annotations.load_json(path)
    if not isinstance(content, dict) or not isinstance(content.get("shapes"), list):
        raise UserError(
            f"{path} is not a LabelMe file, which has shapes, and other JSON files for "
            "single images are not read. Export the labels as masks, COCO, LabelMe or YOLO."
        )
    with reading(path):
        size = annotations.recorded_size(content.get("imageHeight"), content.get("imageWidth"))
    shapes, broken = [], []
    for number, entry in enumerate(content["shapes"], 1):
        try:
            shapes.append(_shape(entry, size, f"{path}: shape {number}"))
        except MALFORMED as error:
            broken.append(f"{path}: shape {number} is broken: {cause(error)}.")
    return Annotation(str(path), size, tuple(shapes), tuple(broken))


def _shape(entry: dict[str, Any], size: Size | None, where: str) -> Shape:
    name, kind = annotations.class_name(entry["label"]), entry.get("shape_type") or "polygon"
    if kind in WITHOUT_AREA:
        return Shape(name, NOTHING, b"", f"{where} is a {kind}, which has no area.")
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        return Shape(name, POLYGON, checked_points(entry["points"], size).tobytes())
    if kind == "circle":
        centre, rim = checked_points(entry["points"], None, least=2)
        checked_points(centre, size, least=1)
        radius = math.dist(centre, rim)
        return Shape(name, ELLIPSE, np.array([centre - radius, centre + radius]).tobytes())
    if kind in ("rectangle", "mask"):
        points = checked_points(entry["points"], size, least=2)
        box = np.array([points.min(0), points.max(0)])
        if kind == "rectangle":
            return Shape(name, RECTANGLE, box.tobytes())
        return Shape(name, PATCH, box[0].tobytes() + base64.b64decode(entry["mask"]))
    raise ValueError(f"its type '{kind}' is not known")


def _drawn(figure: str, data: bytes, size: Size) -> Region:
    canvas = Image.new("L", size[::-1])
    getattr(ImageDraw.Draw(canvas), figure)(np.frombuffer(data).tolist(), fill=1, outline=1)
    return np.asarray(canvas).view(bool)


def _draw_patch(data: bytes, size: Size) -> Region:
    """A small PNG, after its top left corner."""
    left, top = map(int, np.frombuffer(data[:CORNER_BYTES]))
    canvas = Image.new("L", size[::-1])
    canvas.paste(Image.open(io.BytesIO(data[CORNER_BYTES:])), (left, top))
    return np.asarray(canvas) > 0


def _draw_nothing(data: bytes, size: Size) -> Region:
    return np.zeros(size, bool)


POLYGON = Figure("LabelMe polygon", partial(_drawn, "polygon"), annotations.polygon_area)
RECTANGLE = Figure("LabelMe rectangle", partial(_drawn, "rectangle"))
ELLIPSE = Figure("LabelMe circle", partial(_drawn, "ellipse"))
PATCH = Figure("LabelMe mask", _draw_patch)
NOTHING = Figure("LabelMe line", _draw_nothing)
