"""Small helpers for the arrays that files are decoded into."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from uda_seg.errors import UserError

Size = tuple[int, int]
Values = NDArray[Any]  # as a file stores them: (H, W) or (H, W, bands), of any type

MAX_PIXELS = 250_000_000
STRIP_PIXELS = 2**20


def require_within_limit(path: object, pixels: float) -> None:
    if pixels > MAX_PIXELS:
        raise UserError(f"{path} has over {MAX_PIXELS:,} pixels, which is the limit. Shrink it, or cut it into parts.")


def strips(values: Values) -> list[slice]:
    """Runs of rows that are small enough to be copied in a wider type."""
    rows = max(1, STRIP_PIXELS // values.shape[1])
    return [slice(top, top + rows) for top in range(0, len(values), rows)]


def map_strips(function: Callable[[Values], Values], values: Values, dtype: DTypeLike) -> Values:
    """A function of each pixel, in little more memory than its result takes."""
    result = np.empty(values.shape[:2] + function(values[:1]).shape[2:], dtype)
    for rows in strips(values):
        result[rows] = function(values[rows])
    return result


def turned_upright(values: Values, orientation: int) -> Values:
    """Stored pixels as they are shown, by an EXIF orientation from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """At most `count` items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]
