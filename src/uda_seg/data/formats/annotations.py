"""The shapes that annotation tools outline, whatever file they came from, and the mask that they give."""

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.masks import Entry, Legend, Mask, present
from uda_seg.errors import UserError

BACKGROUND, IGNORED_NAME = "background", "ignore"
SYNONYMS = {"_background_": BACKGROUND, "__background__": BACKGROUND, "__ignore__": IGNORED_NAME}
OVERHANG = 0.02  # the share of a side by which tools let an outline pass the image's edge

Region = NDArray[np.bool_]


class Figure(NamedTuple):
    """One way to outline a region, in packed data. Each format draws as its own tools do."""

    name: str
    draw: Callable[[bytes, Size], Region]
    area: Callable[[bytes, Size], float] | None = None  # in pixels, if it can be had without drawing


class Shape(NamedTuple):
    """Its `data` is packed, so that a million shapes fit in memory."""

    name: str
    figure: Figure
    data: bytes
    objection: str = ""  # why it cannot stand for its class, unless that is ignored


class Annotation(NamedTuple):
    """What is outlined in one image."""

    where: str  # the file, and the image's entry in it
    size: Size | None  # that of the image, if the file records it
    shapes: tuple[Shape, ...]
    broken: tuple[str, ...] = ()  # a message for each entry that could not be read
    is_upright: bool = True  # whether the tool is known to apply EXIF rotation

    def faults(self, ignored: Collection[str]) -> list[str]:
        unfit = [shape for shape in self.shapes if shape.objection and shape.name not in ignored]
        return [
            *(f"{message} Correct it, or list the image under exclude." for message in self.broken),
            *(
                f"{shape.objection} Outline it, list the image under exclude, or leave "
                f"the class out with label_map={{{IGNORED_NAME}:'{shape.name}'}}."
                for shape in unfit
            ),
        ]


def draw_mask(annotation: Annotation, legend: Legend, size: Size) -> Mask:
    """A later shape covers an earlier one, and what none covers is background."""
    numbers = {name: number for number, name in legend}
    codes = np.zeros(size, np.min_scalar_type(len(legend)))
    for shape in annotation.shapes:
        with reading(f"{annotation.where}: a shape of '{shape.name}'"):
            codes[shape.figure.draw(shape.data, size)] = numbers[shape.name]
    entries = {code: Entry(code) for code in present(codes)}
    return Mask(annotation.where, codes, entries, legend=legend, is_drawn=True)


def estimate_areas(annotation: Annotation, size: Size) -> Counter[str]:
    """Each name's pixels as if no shapes overlapped, which is far quicker than drawing them."""
    areas: Counter[str] = Counter()
    for name, figure, data, _ in annotation.shapes:
        areas[name] += math.ceil(figure.area(data, size) if figure.area else figure.draw(data, size).sum())
    areas[BACKGROUND] += max(0, size[0] * size[1] - areas.total())
    return areas


def polygon_area(data: bytes, _size: Size) -> float:
    """By the shoelace formula."""
    coordinates = np.frombuffer(data).tolist()
    x, y = coordinates[::2], coordinates[1::2]
    return abs(math.sumprod(x, y[1:] + y[:1]) - math.sumprod(y, x[1:] + x[:1])) / 2


def legend_of(names: Iterable[str]) -> Legend:
    return tuple(enumerate(dict.fromkeys([BACKGROUND, *names])))


def class_name(name: object) -> str:
    if not isinstance(name, str | int) or not (text := str(name).strip()):
        raise ValueError("it has no class name")
    return BACKGROUND if text.lower() == BACKGROUND else SYNONYMS.get(text, text)


def checked_points(points: ArrayLike, size: Size | None, least: int = 3) -> NDArray[np.float64]:
    """Points (n, 2) as x and y, from a flat list or one of pairs."""
    flat = np.asarray(points, float).ravel()
    require_points(flat.tolist(), size, least)
    return flat.reshape(-1, 2)


def require_points(coordinates: Sequence[float], size: Size | None, least: int = 3) -> None:
    if len(coordinates) % 2:
        raise ValueError("it has an odd number of coordinates")
    if len(coordinates) < 2 * least:
        raise ValueError(f"it has {len(coordinates) // 2} points, and needs at least {least}")
    if not math.isfinite(sum(coordinates)):
        raise ValueError("it has a coordinate that is not a number")
    height, width = size or (math.inf, math.inf)
    for along, side in ((coordinates[::2], width), (coordinates[1::2], height)):
        low, high = min(along), max(along)
        slack = OVERHANG * side + (side > 1)  # and a pixel, unless these are shares of the image
        if low < -slack or high > side + slack:
            outside = low if low < -slack else high
            raise ValueError(f"its coordinate {outside:g} lies outside the image, which spans 0 to {side}")


def recorded_size(height: Any, width: Any) -> Size | None:
    return (int(float(height)), int(float(width))) if height and width else None


def cause(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")


MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Names the file or entry whose content is not what its format prescribes."""
    try:
        yield
    except UserError:
        raise
    except MALFORMED as error:
        raise UserError(f"{what} cannot be read: {cause(error)}. Correct it, or export it again.") from error


def load_json(path: Path, **options: Any) -> Any:
    try:
        return json.loads(path.read_bytes(), **options)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is cut off or is not JSON ({error}). Export it again.") from error
