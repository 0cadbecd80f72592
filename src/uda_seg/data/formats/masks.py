"""Reading the values of a mask file, in whichever form it was saved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda_seg.data.classes import Pixels
from uda_seg.data.formats import tiff
from uda_seg.data.formats.arrays import Values, map_strips, strips, turned_upright
from uda_seg.data.formats.images import opened, pending_orientation, read_channels
from uda_seg.errors import UserError
from uda_seg.files import atomic

Colour = tuple[int, int, int]
Legend = tuple[tuple[int, str], ...]  # the name of each number, where files give names

TRANSPARENT = "transparent"
CLEAR = -1  # a transparent pixel, among packed colours
MOST_VALUES = 2**16


@dataclass(frozen=True)
class Entry:
    """One distinct value of a mask: the number that it can stand for, and its colour if it has one."""

    number: int | None
    colour: Colour | None = None
    transparent: bool = False

    @property
    def grey(self) -> int | None:
        return self.colour[0] if self.colour and len(set(self.colour)) == 1 else None

    @property
    def hex(self) -> str | None:
        return "#" + bytes(self.colour).hex() if self.colour and max(self.colour) < 256 else None

    def __str__(self) -> str:
        if self.transparent:
            return TRANSPARENT
        return str(self.hex or self.colour) if self.number is None else str(self.number)


@dataclass(frozen=True)
class Mask:
    """A code for each pixel, and the entry behind each code that occurs."""

    path: Path | str
    codes: NDArray[np.integer]
    entries: dict[int, Entry]
    has_palette: bool = False
    legend: Legend = ()
    is_drawn: bool = False  # from shapes, so its numbers mean nothing outside its legend


def read_mask(path: Path, channel: int | None = None, frame: int = 0, transparency: bool = True) -> Mask:
    """`channel` picks the ids of a file with several channels. Without it, only one may hold values.

    Without `transparency`, a transparent pixel counts as its hidden colour.
    """
    clear = None
    if not (tiff.is_tiff(path) and tiff.read_page(path, frame).is_plain):
        with opened(path, frame) as image:
            if image.format in ("JPEG", "MPO"):
                raise UserError(
                    f"{path} is a JPEG, whose lossy compression leaves stray values in a "
                    "mask. Export the masks again as PNG."
                )
            if image.mode in ("P", "1"):
                return _from_palette(path, image, transparency)
            clear = image.info.get("transparency") if transparency else None
    values, has_alpha = read_channels(path, frame)
    if values.ndim == 2:
        return _from_numbers(path, values, clear)
    if channel is not None:
        return _from_numbers(path, _channel(values, channel, has_alpha, path))
    return _from_colours(path, values, has_alpha, clear, transparency)


def present(codes: NDArray[np.integer]) -> list[int]:
    """The distinct values of small unsigned numbers."""
    if codes.dtype == np.uint8:
        return np.flatnonzero(Image.fromarray(codes).histogram()).tolist()
    return np.unique(np.concatenate([distinct(codes[rows]) for rows in strips(codes)])).tolist()


def distinct(values: Values) -> Values:
    """As np.unique, but quick where values come in runs."""
    flat = values.ravel()
    return np.unique(flat[np.append(True, flat[1:] != flat[:-1])])


def packed(colours: Values) -> NDArray[np.int64]:
    """One number for each colour (H, W, 3)."""
    red, green, blue = np.moveaxis(colours, -1, 0)
    return red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue.astype(np.int64)


def _channel(values: Values, channel: int, has_alpha: bool, path: Path) -> Values:
    if has_alpha and values.shape[2] == 2:
        channel //= 3
    if channel >= values.shape[2]:
        raise UserError(f"{path} has {values.shape[2]} channels, so label_channel={channel} is out of range.")
    return np.ascontiguousarray(values[..., channel])


def _from_numbers(path: Path, values: Values, clear: object = None) -> Mask:
    if values.dtype.kind == "u" and values.itemsize <= 2:
        codes, numbers = values, {code: code for code in present(values)}
    else:
        codes, found = _coded(path, values, lambda strip: strip)
        if not np.isfinite(found).all() or (found % 1).any():
            raise UserError(f"{path} holds fractions, where a mask holds class ids. Export it with whole numbers.")
        numbers = dict(enumerate(map(int, found)))
    entries = {
        code: Entry(None, transparent=True) if number == clear else Entry(number) for code, number in numbers.items()
    }
    return Mask(path, codes, entries)


def _from_palette(path: Path, image: Image.Image, transparency: bool) -> Mask:
    """A 1-bit mask has the palette black, white. GIF writers renumber entries, so greys count, not indices."""
    codes = turned_upright(np.asarray(image).astype(np.uint8, copy=False), pending_orientation(image))
    if image.mode == "P":
        image.apply_transparency()
    rgba = [*(image.getpalette("RGBA") or [0, 0, 0, 255, 255, 255, 255, 255]), *[0, 0, 0, 255] * 256]
    entries = {}
    for code in present(codes):
        red, green, blue, alpha = rgba[4 * code : 4 * code + 4]
        is_clear = transparency and alpha == 0
        entries[code] = Entry(code, None if is_clear else (red, green, blue), is_clear)
    if image.format == "GIF" and all(entry.transparent or entry.grey is not None for entry in entries.values()):
        return Mask(path, codes, {code: Entry(entry.grey, None, entry.transparent) for code, entry in entries.items()})
    return Mask(path, codes, entries, has_palette=True)


def _from_colours(path: Path, values: Values, has_alpha: bool, clear: object, transparency: bool) -> Mask:
    count = values.shape[2] - has_alpha
    if count not in (1, 3) or values.dtype.kind != "u":
        raise UserError(f"{path} has {count} channels of {values.dtype}. Say which holds the ids, with label_channel=.")

    def pack(strip: Values) -> Values:
        colours = strip[..., :3] if count == 3 else strip[..., [0, 0, 0]]
        if has_alpha and transparency:
            return np.where(strip[..., -1] == 0, CLEAR, packed(colours))
        return packed(colours) if clear is None else np.where((colours == clear).all(-1), CLEAR, packed(colours))

    codes, found = _coded(path, values, pack)
    colours = [(value >> 32, value >> 16 & 0xFFFF, value & 0xFFFF) for value in found.tolist() if value != CLEAR]
    if has_alpha and len(colours) == 1 and len(set(present(values[..., -1])) - ({0} if transparency else set())) > 1:
        raise UserError(f"{path} varies only in its alpha channel. If that holds the ids, set label_channel=3.")
    one_channel = np.count_nonzero(np.max([(0, 0, 0), *colours], axis=0)) == 1
    entries = [Entry(None, transparent=True)] * (len(found) - len(colours))
    entries += [Entry(max(colour) if one_channel or len(set(colour)) == 1 else None, colour) for colour in colours]
    return Mask(path, codes, dict(enumerate(entries)))


def _coded(path: Path, values: Values, number_of: Callable[[Values], Values]) -> tuple[Values, Values]:
    """Each pixel's place among the sorted numbers that occur, and those numbers."""
    found = distinct(number_of(values[:1]))
    for rows in strips(values):
        found = np.union1d(found, distinct(number_of(values[rows])))
        if len(found) > MOST_VALUES:
            raise UserError(f"{path} has over {MOST_VALUES:,} values, so it is no mask. Correct the path.")
    dtype = np.min_scalar_type(len(found) - 1)
    return map_strips(lambda strip: np.searchsorted(found, number_of(strip)), values, dtype), found


def write_mask(path: Path, labels: Pixels, colours: Pixels | None = None) -> None:
    """An 8-bit PNG of the values themselves, which shows in `colours` (256, 3) if they are given."""
    image = Image.fromarray(labels)
    if colours is not None:
        image.putpalette(colours.tobytes())
    with atomic(path) as file:
        image.save(file, "PNG", compress_level=1)
