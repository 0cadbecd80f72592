"""TIFF files of any depth, with several bands or several pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from uda_seg.data.formats.arrays import Size, Values, require_within_limit
from uda_seg.data.formats.memo import remembered
from uda_seg.errors import UserError

EXTENSIONS = {".tif", ".tiff"}
MOST_BANDS = 16  # a stack of narrower pages is an array (H, W, bands) that was saved row by row


class Page(NamedTuple):
    """What a page's header says."""

    number: int  # in the file, whose thumbnails and overviews count too
    size: Size
    orientation: int
    is_deep: bool
    is_plain: bool  # grey or RGB in whole bytes, rather than a palette, inks or single bits


def is_tiff(path: Path) -> bool:
    """By its first bytes, since files are sometimes renamed."""
    try:
        with path.open("rb") as file:
            return file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    except OSError:
        return False


def count_pages(path: Path) -> int:
    return len(_full_pages(path))


def read_page(path: Path, index: int) -> Page:
    with _opened(path) as file:
        page: Any = file.pages.get(_full_pages(path)[index] if index else 0)
        size = page.imagelength, page.imagewidth
        if _band_axis(file) == 2:
            size = len(file.pages), page.imagelength
        require_within_limit(path, size[0] * size[1])
        is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
        return Page(page.index, size, orientation, page.bitspersample > 8, is_plain and page.bitspersample >= 8)


def read_values(path: Path, number: int) -> tuple[Values, bool]:
    """A plain page's values with the bands last, and whether the last band is alpha."""
    with _opened(path) as file:
        if (axis := _band_axis(file)) is not None:
            return np.moveaxis(file.series[0].asarray(), axis, 2), False
        page: Any = file.pages.get(number)
        values = page.asarray()
        if page.axes.startswith("S"):
            values = np.moveaxis(values, 0, 2)
        alphas = [(EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)]
        return values, tuple(page.extrasamples) in alphas and _could_be_alpha(values[..., -1])


def _could_be_alpha(band: Values) -> bool:
    """Writers call any fourth band alpha. A deep one that is seldom clear or opaque is data."""
    return band.dtype == np.uint8 or bool(np.isin(band[::8, ::8], (0, 1, 255, 65535)).mean() > 0.5)


@remembered(2**18)
def _full_pages(path: Path) -> list[int]:
    """The numbers of the pages that are images, and not overviews or transparency masks."""
    with _opened(path) as file:
        if _band_axis(file) is not None:
            return [0]
        others: Iterator[Any] = (file.pages.get(number) for number in range(1, len(file.pages)))
        return [0, *(page.index for page in others if not (page.is_reduced or page.is_mask))]


def _band_axis(file: TiffFile) -> int | None:
    """Where the bands are, if the file's pages together hold one image."""
    is_described = file.is_imagej or file.is_ome or file.is_shaped
    if not (is_described and file.pages.is_multipage and file.series[0].ndim == 3):
        return None
    series = file.series[0]
    if series.axes == "CYX":
        return 0
    return 2 if series.axes.endswith("YX") and series.shape[2] <= MOST_BANDS < series.shape[0] else None


@contextmanager
def _opened(path: Path) -> Iterator[TiffFile]:
    try:
        with TiffFile(path) as file:
            yield file
    except UserError, MemoryError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise UserError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error
