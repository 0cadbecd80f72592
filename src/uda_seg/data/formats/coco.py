"""COCO's JSON file: polygons and run-length codes for a whole data set."""

import gc
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

from uda_seg.data.formats import annotations
from uda_seg.data.formats.annotations import (
    MALFORMED,
    Annotation,
    Figure,
    Region,
    Shape,
    cause,
    class_name,
    reading,
)
from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.masks import Legend
from uda_seg.data.formats.memo import remembered
from uda_seg.errors import UserError

MAX_BYTES = 10**9


class Coco(NamedTuple):
    legend: Legend
    images: dict[str, Annotation]  # by file name


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Parsing makes millions of objects and no cycles, and the collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@remembered(4)
@_without_garbage_collection()
def read_coco(path: Path) -> Coco:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES // 10**9} GB, which is the limit. Split it, with its images.")
    content = annotations.load_json(path, object_hook=_compacted)
    if not isinstance(content, dict) or not {"images", "annotations", "categories"} <= content.keys():
        raise UserError(
            f"{path} is not a COCO file, which has images, annotations and categories. "
            "Export the labels as COCO. For LabelMe's files, give their folder."
        )
    with reading(path):
        entries = content["annotations"]
        if entries and not any(entry.get("segmentation") for entry in entries):
            raise _without_outlines(path, entries)
        names = _class_names(content["categories"], {str(entry.get("category_id")) for entry in entries})
        return Coco(annotations.legend_of(names.values()), _by_image(path, content["images"], entries, names))


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """Packs numbers as they are parsed, since each would take 32 bytes in a list."""
    with suppress(*MALFORMED):  # which is named once the entry's image is known
        if isinstance(outline := entry.get("segmentation"), list) and outline:
            polygons = outline if isinstance(outline[0], list) else [outline]
            entry["segmentation"] = tuple(np.array(each, float).tobytes() for each in polygons if each)
        elif isinstance(entry.get("counts"), list):
            entry["counts"] = np.array(entry["counts"], np.uint32).tobytes()
    return entry


def _without_outlines(path: Path, entries: list[Any]) -> UserError:
    if "segments_info" in entries[0]:
        return UserError(f"{path} is in COCO's panoptic format, which is not read. Export it as instances, or masks.")
    return UserError(f"{path} holds boxes alone, and segmentation needs outlines. Export polygons or masks.")


def _class_names(categories: list[Any], used: set[str]) -> dict[str, str]:
    """By id, in order. Roboflow lists a parent of all categories, which labels nothing."""
    parents = {each.get("supercategory") for each in categories}
    names = {}
    for category in sorted(categories, key=lambda each: float(each["id"])):
        is_parent = category["name"] in parents and category.get("supercategory") != category["name"]
        if str(category["id"]) in names:
            raise ValueError(f"two categories have the id {category['id']}")
        if str(category["id"]) in used or not is_parent:
            names[str(category["id"])] = class_name(category["name"])
    return names


def _by_image(path: Path, images: list[Any], entries: list[Any], names: dict[str, str]) -> dict[str, Annotation]:
    owned = defaultdict(list)
    for entry in entries:
        owned[str(entry["image_id"])].append(entry)
    found, ids = {}, set()
    for image in images:
        name = unicodedata.normalize("NFC", image["file_name"]).replace("\\", "/")
        if name in found or str(image["id"]) in ids:
            raise ValueError(f"the image {name} or its id {image['id']} is listed twice")
        ids.add(str(image["id"]))
        size = annotations.recorded_size(image.get("height"), image.get("width"))
        shapes, broken = [], []
        for entry in owned.pop(str(image["id"]), ()):
            where = f"{path}: annotation {entry.get('id')} of {name}"
            try:
                shapes += _shapes(entry, names, size, where)
            except MALFORMED as error:
                broken.append(f"{where} is broken: {cause(error)}.")
        found[name] = Annotation(f"{path}: the entry of {name}", size, tuple(shapes), tuple(broken), is_upright=False)
    for image_id, [entry, *_] in owned.items():
        raise ValueError(f"annotation {entry.get('id')} is of the image {image_id}, which is not listed")
    return found


def _shapes(entry: dict[str, Any], names: dict[str, str], size: Size | None, where: str) -> list[Shape]:
    if (name := names.get(str(entry["category_id"]))) is None:
        raise ValueError(f"its category {entry['category_id']} is not listed")
    match entry.get("segmentation") or None:
        case None:
            left, top, width, height = map(float, entry["bbox"])
            corners = np.array([left, top, left + width, top, left + width, top + height, left, top + height])
            return [Shape(name, POLYGON, corners.tobytes(), f"{where} is a box alone.")]
        case tuple() as polygons:
            for polygon in polygons:
                annotations.require_points(np.frombuffer(polygon).tolist(), size)
            return [Shape(name, POLYGON, polygon) for polygon in polygons]
        case {"counts": str() | bytes() as counts, "size": [height, width]}:
            if size and (height, width) != size:
                raise ValueError(f"its mask is {width}×{height} but its image is {size[1]}×{size[0]}")
            if isinstance(counts, str):
                return [Shape(name, CODE, counts.encode("ascii"))]
            return [Shape(name, RUNS, counts)]
    raise ValueError("its segmentation is neither polygons nor a run-length code")


def _draw_polygon(data: bytes, size: Size) -> Region:
    return _decoded(rle.frPyObjects([np.frombuffer(data).tolist()], *size)[0])


def _draw_runs(data: bytes, size: Size) -> Region:
    runs = np.frombuffer(data, np.uint32).tolist()
    _require_cover(runs, size)
    return _decoded(rle.frPyObjects({"counts": runs, "size": size}, *size))


def _draw_code(data: bytes, size: Size) -> Region:
    _require_cover(_runs_in(data), size)
    return _decoded({"counts": data, "size": size})


def _area_of_runs(data: bytes, _size: Size) -> float:
    return float(np.frombuffer(data, np.uint32)[1::2].sum())


def _area_of_code(data: bytes, size: Size) -> float:
    return float(rle.area({"counts": data, "size": size}))


def _decoded(code: dict[str, Any]) -> Region:
    return np.asarray(rle.decode(code)).view(bool)


def _require_cover(runs: list[int], size: Size) -> None:
    """pycocotools trusts a code, and leaves whatever was in memory where one falls short."""
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError(f"its run-length code does not cover {size[1]}×{size[0]} pixels")


def _runs_in(code: bytes) -> list[int]:
    """Each character holds five bits of a signed number. From the fourth on, numbers are differences."""
    runs: list[int] = []
    number = bits = 0
    for digit in (character - ord("0") for character in code):
        number, bits = number | (digit & 31) << bits, bits + 5
        if not digit & 32:
            signed = number - (1 << bits) if digit & 16 else number
            runs.append(signed + runs[-2] if len(runs) > 2 else signed)
            number = bits = 0
    return [] if bits else runs


POLYGON = Figure("COCO polygon", _draw_polygon, annotations.polygon_area)
RUNS = Figure("COCO runs", _draw_runs, _area_of_runs)
CODE = Figure("COCO code", _draw_code, _area_of_code)
