"""The one reader of image files, for training and prediction alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from uda_seg.data.classes import Pixels
from uda_seg.errors import UserError

EXTENSIONS = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".ppm", ".pgm", ".pbm", ".gif"}
RESAMPLING = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
MAX_PIXELS = 250_000_000
MAX_ASPECT = 4

Size = tuple[int, int]
WorkingSize = int | Size | None

# Pillow refuses twice its limit and warns from it on, which is less than some phones record.
if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """An image whose header has been read. Any failure to decode it becomes a UserError."""
    too_large = f"{path} has over {MAX_PIXELS:,} pixels, which is the limit. Shrink it, or cut it into parts."
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def upright_size(path: Path) -> Size:
    """Height and width after EXIF rotation, from the header alone."""
    with opened(path) as image:
        # A PNG's own getexif decodes the whole file, and a TIFF's size is upright already.
        turned = image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


def read_image(path: Path, size: WorkingSize = None, resample: str = "bicubic") -> Pixels:
    """Upright RGB pixels (H, W, 3), at a working size. Alpha is dropped, and 16 bits become 8."""
    with opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        image.info.pop("transparency", None)
        if image.mode.startswith(("I", "F")):
            image = _from_16_bits(image, path)
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        height, width = working_size((rgb.height, rgb.width), size)
        if (width, height) != rgb.size:
            rgb = rgb.resize((width, height), RESAMPLING[resample])
        return np.array(rgb)


def _from_16_bits(image: Image.Image, path: Path) -> Image.Image:
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise UserError(f"{path} has 32-bit values, whose range is not known. Save it with 8 or 16 bits.")
    return Image.fromarray((values >> 8).astype(np.uint8))


def working_size(native: Size, size: WorkingSize) -> Size:
    """The size that the network sees: the native one, an exact (H, W), or that with a given short side.

    The long side of a strip is held to MAX_ASPECT times that number.
    """
    if not isinstance(size, int):
        return size or native
    short = max(min(native), max(native) // MAX_ASPECT)
    return max(1, native[0] * size // short), max(1, native[1] * size // short)


def checked_size(key: str, size: object) -> WorkingSize:
    match size:
        case None:
            return None
        case int() if size > 1:
            return size
        case [int(height), int(width)] if min(height, width) > 0:
            return height, width
    raise UserError(f"{key}={size} is not a size. Give a short side such as 512, [height,width], or null.")
