"""YOLO's text files: one for each image, with a class and a polygon on each line."""

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from uda_seg.data.formats.annotations import (
    MALFORMED,
    Annotation,
    Figure,
    Region,
    Shape,
    cause,
    checked_points,
    class_name,
    polygon_area,
    reading,
)
from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.masks import Legend
from uda_seg.data.formats.memo import remembered
from uda_seg.errors import UserError

NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt")
LEVELS_ABOVE = 3


def find_names(folder: Path) -> Legend:
    """The name of each class number, from the nearest file that lists them."""
    folder = folder.absolute()
    for place in (folder, *folder.parents[:LEVELS_ABOVE]):
        for path in (place / name for name in NAME_FILES):
            if path.is_file():
                with reading(path):
                    return _read_names(path)
    raise UserError(
        f"{folder} holds YOLO's text files, but no data.yaml beside or above them names "
        "their classes. Add one, with a line such as `names: [crack, rust]`."
    )


def _read_names(path: Path) -> Legend:
    if path.suffix == ".txt":
        return tuple(enumerate(map(class_name, path.read_text("utf-8-sig").strip().splitlines())))
    try:
        content: Any = yaml.load(path.read_bytes(), yaml.BaseLoader)  # in which `no` and `010` stay text
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
    if not isinstance(content, dict) or not isinstance(names := content.get("names"), list | dict):
        raise ValueError("it has no list of names")
    if "kpt_shape" in content:
        raise UserError(f"{path} describes key points, and segmentation needs outlines. Export polygons or masks.")
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return tuple(sorted((int(number), class_name(name)) for number, name in numbered))


@remembered(2**18)
def read_yolo(path: Path, names: Legend) -> Annotation:
    with reading(path):
        lines = path.read_text("utf-8-sig").splitlines()
    shapes, broken, by_number = [], [], dict(names)
    for number, line in enumerate(lines, 1):
        try:
            if fields := line.split():
                shapes.append(_shape(fields, by_number, f"{path}: line {number}"))
        except MALFORMED as error:
            broken.append(f"{path}: line {number} is broken: {cause(error)}.")
    return Annotation(str(path), None, tuple(shapes), tuple(broken))


def _shape(fields: list[str], names: dict[int, str], where: str) -> Shape:
    number, *coordinates = map(float, fields)
    if number not in names:
        raise ValueError(f"its class {fields[0]} has no name")
    name = names[int(number)]
    if len(coordinates) == 4:
        centre, sides = np.reshape(coordinates, (2, 2))
        corners = centre + sides / 2 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        return Shape(name, POLYGON, corners.tobytes(), f"{where} is a box alone, or a polygon of two points.")
    return Shape(name, POLYGON, checked_points(coordinates, (1, 1)).tobytes())


def _draw_polygon(data: bytes, size: Size) -> Region:
    import cv2

    canvas = np.zeros(size, np.uint8)
    points = np.frombuffer(data).reshape(-1, 2) * size[::-1]
    cv2.fillPoly(canvas, [points.astype(np.int32)], (1,))
    return canvas.view(bool)


def _area(data: bytes, size: Size) -> float:
    return polygon_area(data, size) * size[0] * size[1]


POLYGON = Figure("YOLO polygon", _draw_polygon, _area)
