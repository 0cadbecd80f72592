"""A mask as polygons, in the files of LabelMe and of COCO."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.annotations import BACKGROUND
from uda_seg.data.formats.arrays import Size

TOLERANCE = 0.6  # pixels by which an outline may stray, so that it has few enough points to edit
LEAST_AREA = 8


class Polygon(NamedTuple):
    name: str
    points: list[list[int]]  # x and y
    area: float


def outline(labels: Pixels, classes: Sequence[str]) -> list[Polygon]:
    """Each region's outer edge, the largest first. Drawn in that order, what lies inside a region covers it.

    They are drawn on the background or, if no class has that name, on a rectangle of the largest class.
    """
    height, width = labels.shape
    areas = np.bincount(labels.ravel(), minlength=len(classes))
    ground = classes.index(BACKGROUND) if BACKGROUND in classes else int(areas.argmax())
    polygons = []
    for index in np.flatnonzero(areas).tolist():
        contours, hierarchy = cv2.findContours((labels == index).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
        for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
            left, top, columns, rows = cv2.boundingRect(contour)
            is_enclosed = min(left, top) > 0 and left + columns < width and top + rows < height
            area = cv2.contourArea(contour) + len(contour) / 2
            if parent < 0 and area >= LEAST_AREA and (index != ground or is_enclosed):
                polygons.append(Polygon(classes[index], _simplified(contour), area))
    if BACKGROUND not in classes:
        corners = [[0, 0], [width, 0], [width, height], [0, height]]
        polygons.append(Polygon(classes[ground], corners, height * width + 1))
    return sorted(polygons, key=lambda polygon: -polygon.area)


def _simplified(contour: Any) -> list[list[int]]:
    points = cv2.approxPolyDP(contour, TOLERANCE, closed=True)
    return list((points if len(points) > 2 else contour)[:, 0].tolist())


def as_labelme(polygons: Sequence[Polygon], image_path: str, size: Size) -> dict[str, Any]:
    shapes: list[dict[str, Any]] = [
        {"label": each.name, "points": each.points, "shape_type": "polygon", "group_id": None, "flags": {}}
        for each in polygons
    ]
    image = {"imagePath": image_path, "imageData": None, "imageHeight": size[0], "imageWidth": size[1]}
    return {"version": "5.0.0", "flags": {}, "shapes": shapes, **image}


def as_coco(images: Mapping[str, tuple[Size, Sequence[Polygon]]], classes: Sequence[str]) -> dict[str, Any]:
    """One file for all of the images, which are given by name."""
    entries: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, (name, ((height, width), polygons)) in enumerate(images.items(), 1):
        entries.append({"id": number, "file_name": name, "height": height, "width": width})
        for polygon in polygons:
            points = np.array(polygon.points)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": classes.index(polygon.name) + 1,
                    "segmentation": [points.ravel().tolist()],
                    "bbox": [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()],
                    "area": polygon.area,
                    "iscrowd": 0,
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    return {"images": entries, "categories": categories, "annotations": annotations}
