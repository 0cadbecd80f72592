"""Reading the values of a mask file, in whichever form it was saved."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.images import opened
from uda_seg.errors import UserError
from uda_seg.files import atomic

Colour = tuple[int, int, int]
TIFF_BITS_PER_SAMPLE = 258


@dataclass(frozen=True)
class Entry:
    """One distinct value of a mask: the number that it can stand for, and its colour if it has one."""

    number: int | None
    colour: Colour | None = None

    @property
    def grey(self) -> int | None:
        return self.colour[0] if self.colour and len(set(self.colour)) == 1 else None

    @property
    def hex(self) -> str | None:
        return "#" + bytes(self.colour).hex() if self.colour and max(self.colour) < 256 else None

    def __str__(self) -> str:
        return str(self.hex or self.colour) if self.number is None else str(self.number)


@dataclass(frozen=True)
class Mask:
    """A code for each pixel, and the entry behind each code that occurs."""

    path: Path
    codes: NDArray[np.integer]
    entries: dict[int, Entry]
    has_palette: bool = False


def read_mask(path: Path, channel: int | None = None) -> Mask:
    """`channel` picks the ids of a file with several channels. Without it, only one may hold values."""
    with opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise UserError(
                f"{path} is a JPEG, whose lossy compression leaves stray values in a mask. "
                "Export the masks again as PNG."
            )
        is_gif = image.format == "GIF"
        if _has_deep_channels(image, path):
            return _from_channels(path, _read_deep(path), channel)
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("P", "1"):
            return _from_palette(path, image, renumbered=is_gif)
        if len(image.getbands()) == 1:
            return _from_numbers(path, np.asarray(image))
        return _from_channels(path, np.asarray(image.convert("RGBA")), channel)


def _has_deep_channels(image: Image.Image, path: Path) -> bool:
    """Whether this is 16-bit colour, of which Pillow would keep only the high bytes."""
    if len(image.getbands()) == 1:
        return False
    if image.format == "PNG":
        with path.open("rb") as file:
            return file.read(25)[24] == 16
    return image.format == "TIFF" and 16 in np.ravel(image.getexif().get(TIFF_BITS_PER_SAMPLE, 8))


def _read_deep(path: Path) -> NDArray[np.integer]:
    import cv2

    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise OSError("its data is broken")
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGBA if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA))


def _present(codes: NDArray[np.integer]) -> list[int]:
    if codes.dtype == np.uint8:
        return np.flatnonzero(Image.fromarray(codes).histogram()).tolist()
    return np.flatnonzero(np.bincount(codes.ravel())).tolist()


def _from_numbers(path: Path, values: NDArray[np.integer]) -> Mask:
    if values.dtype.kind == "u":
        return Mask(path, values, {code: Entry(code) for code in _present(values)})
    numbers, codes = np.unique(values, return_inverse=True)
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        raise UserError(f"{path} holds fractions, where a mask holds class ids. Export it with whole numbers.")
    return Mask(path, codes, {code: Entry(int(number)) for code, number in enumerate(numbers)})


def _from_palette(path: Path, image: Image.Image, renumbered: bool) -> Mask:
    """A 1-bit mask has the palette black, white. GIF writers renumber entries, so greys count, not indices."""
    codes = np.asarray(image).astype(np.uint8, copy=False)
    flat = [*(image.getpalette() or [0, 0, 0, 255, 255, 255]), *[0] * 768]
    entries = {code: Entry(code, (flat[3 * code], flat[3 * code + 1], flat[3 * code + 2])) for code in _present(codes)}
    if renumbered and all(entry.grey is not None for entry in entries.values()):
        return Mask(path, codes, {code: Entry(entry.grey) for code, entry in entries.items()})
    return Mask(path, codes, entries, has_palette=True)


def _from_channels(path: Path, rgba: NDArray[np.integer], channel: int | None) -> Mask:
    if channel is not None:
        return _from_numbers(path, np.ascontiguousarray(rgba[..., channel]))
    red, green, blue, alpha = np.moveaxis(rgba, -1, 0)
    packed = red.astype(np.int64) << 32 | green.astype(np.int64) << 16 | blue
    flat = packed.ravel()
    distinct = np.unique(flat[np.flatnonzero(np.diff(flat, prepend=-1))])  # one value per run is enough
    if len(distinct) == 1 and alpha.min() != alpha.max():
        raise UserError(f"{path} varies only in its alpha channel. If that holds the ids, set label_channel=3.")
    colours = [(value >> 32, value >> 16 & 0xFFFF, value & 0xFFFF) for value in distinct.tolist()]
    one_channel = np.count_nonzero(np.max(colours, axis=0)) == 1
    entries = [Entry(max(colour) if one_channel or len(set(colour)) == 1 else None, colour) for colour in colours]
    return Mask(path, np.searchsorted(distinct, packed), dict(enumerate(entries)))


def write_mask(path: Path, labels: Pixels, colours: Pixels | None = None) -> None:
    """An 8-bit PNG of the values themselves, which shows in `colours` (256, 3) if they are given."""
    image = Image.fromarray(labels)
    if colours is not None:
        image.putpalette(colours.tobytes())
    with atomic(path) as file:
        image.save(file, "PNG", compress_level=1)
