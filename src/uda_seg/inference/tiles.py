"""The sliding window: cutting a large image into tiles that overlap by half."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple


class Span(NamedTuple):
    """One tile, along one axis."""

    seen: slice  # of the image
    decided: slice  # the part of the image that takes its labels from this tile
    inner: slice  # that part, within the tile


def spans(length: int, tile: int) -> Iterator[Span]:
    """Each pixel is decided by the tile whose centre is nearest, where it has the most context."""
    starts = [*range(0, length - tile, tile // 2), max(0, length - tile)]
    cuts = [0, *((first + second + tile) // 2 for first, second in pairwise(starts)), length]
    for start, (begin, end) in zip(starts, pairwise(cuts), strict=True):
        yield Span(slice(start, start + tile), slice(begin, end), slice(begin - start, end - start))
