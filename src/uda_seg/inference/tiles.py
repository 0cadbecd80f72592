"""Cutting a large image into tiles that overlap by half."""

from collections.abc import Iterator
from itertools import pairwise


def spans(length: int, tile: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along one axis: each tile's span, the part of the image that it decides, and that part within the tile.

    Each pixel is decided by the tile whose centre is nearest, where it has the most context.
    """
    starts = [*range(0, length - tile, tile // 2), max(0, length - tile)]
    cuts = [0, *((first + second + tile) // 2 for first, second in pairwise(starts)), length]
    for start, (begin, end) in zip(starts, pairwise(cuts), strict=True):
        yield slice(start, start + tile), slice(begin, end), slice(begin - start, end - start)
