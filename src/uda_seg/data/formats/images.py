"""The one reader of images, for training and prediction alike.

A `frame` is the number of a frame of a video or an animation, or of a TIFF's page.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from uda_seg.data.classes import Pixels
from uda_seg.data.formats import tiff, video
from uda_seg.data.formats.arrays import MAX_PIXELS, Size, Values, require_within_limit, spread, turned_upright
from uda_seg.data.formats.intensity import Bands, Intensity, Range, pick_bands, range_of, to_pixels
from uda_seg.errors import UserError

EXTENSIONS = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".avif", ".gif", ".jp2"}
EXTENSIONS |= {".ppm", ".pgm", ".pbm", *tiff.EXTENSIONS}
# Pictures all the same, so they are named and not passed over in silence.
UNREAD_EXTENSIONS = {".heic", ".heif", ".jxl", ".exr", ".hdr", ".dcm", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
ANIMATED_EXTENSIONS = (".gif", ".webp")
PAGED_EXTENSIONS = (*tiff.EXTENSIONS, *ANIMATED_EXTENSIONS)
RESAMPLING = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
MAX_ASPECT = 4
MEASURED_IMAGES = 16

WorkingSize = int | Size | None

# Pillow refuses twice its limit and warns from it on, which is less than some phones record.
if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class Header(NamedTuple):
    stored_size: Size
    orientation: int  # EXIF's, from 1 to 8
    is_deep: bool  # of more than 8 bits

    @property
    def size(self) -> Size:
        """Height and width when upright."""
        height, width = self.stored_size
        return (width, height) if self.orientation in (5, 6, 7, 8) else (height, width)


def read_image(
    path: Path,
    size: WorkingSize = None,
    resample: str = "bicubic",
    *,
    intensity: Intensity = None,
    bands: Bands = None,
    frame: int | None = None,
) -> Pixels:
    """Upright RGB pixels (H, W, 3), at a working size. A file of several frames needs a `frame`."""
    if frame is None and (count := count_frames(path)) > 1:
        raise UserError(f"{path} holds {count} images, where one is wanted. Save that one alone.")
    pixels = to_pixels(read_values(path, frame or 0, bands), intensity, name=path)
    height, width = working_size((pixels.shape[0], pixels.shape[1]), size)
    if (height, width) != pixels.shape[:2]:
        return np.array(Image.fromarray(pixels).resize((width, height), RESAMPLING[resample]))
    return pixels if pixels.flags.writeable else pixels.copy()


def read_frames(path: Path, *, intensity: Intensity = None, bands: Bands = None) -> Iterator[Pixels]:
    """Each frame of a video or page of a TIFF in turn, upright, and all on one scale."""
    intensity = intensity or find_intensity([path], bands)
    if video.is_video(path):
        for values in video.stream_values(path):
            yield to_pixels(values, intensity, bands, path)
    else:
        for page in range(count_frames(path)):
            yield read_image(path, intensity=intensity, bands=bands, frame=page)


def count_frames(path: Path) -> int:
    if video.is_video(path):
        return video.probe(path).frames
    if path.suffix.lower() in ANIMATED_EXTENSIONS:
        with opened(path) as image:
            return getattr(image, "n_frames", 1) if image.format in ("GIF", "WEBP") else 1
    return tiff.count_pages(path) if tiff.is_tiff(path) else 1


def find_intensity(paths: Sequence[Path], bands: Bands = None) -> Range | None:
    """The range of a sample of the files; None if those have 8 bits. Unreadable ones are passed over."""
    chosen = spread(paths, MEASURED_IMAGES)

    def deep_values() -> Iterator[Values]:
        for path in chosen:
            with suppress(UserError):
                if video.probe(path).is_deep if video.is_video(path) else read_header(path).is_deep:
                    for frame in spread(range(count_frames(path)), MEASURED_IMAGES // len(chosen)):
                        yield read_values(path, frame, bands)

    return range_of(deep_values())


def read_values(path: Path, frame: int = 0, bands: Bands = None) -> Values:
    """The upright values as they are stored, grey (H, W) or three bands (H, W, 3)."""
    if video.is_video(path):
        return pick_bands(video.read_values(path, frame), bands, path)
    values, has_alpha = read_channels(path, frame)
    if has_alpha and values.shape[2] - 1 not in (bands or ()):
        values = values[..., :-1]
    elif has_alpha and values.shape[2] == 2 and len(bands or ()) == 3:
        values = values[..., :1]
    return pick_bands(values, bands, path)


def read_channels(path: Path, frame: int = 0) -> tuple[Values, bool]:
    """All channels of a still image at their full depth, upright, and whether the last is alpha."""
    page = tiff.read_page(path, frame) if tiff.is_tiff(path) else None
    if page and page.is_plain:
        values, has_alpha = tiff.read_values(path, page.number)
        return turned_upright(values, page.orientation), has_alpha
    with opened(path, frame) as image:
        is_deep = _has_deep_channels(image, path)
        values = _read_deep_channels(path) if is_deep else np.asarray(drawable(image))
        has_alpha = values.ndim == 3 and values.shape[2] in (2, 4)
        return turned_upright(values, pending_orientation(image)), has_alpha


def drawable(image: Image.Image) -> Image.Image:
    """The image in a mode whose array holds grey levels or RGB, with or without alpha."""
    if image.mode in ("L", "LA", "RGB", "RGBA") or image.mode.startswith(("I", "F")):
        return image
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def read_header(path: Path, frame: int = 0) -> Header:
    """Decodes no pixels, unless this is a video."""
    if video.is_video(path):
        values = video.read_values(path, 0)
        return Header((values.shape[0], values.shape[1]), 1, values.dtype != np.uint8)
    if tiff.is_tiff(path):
        page = tiff.read_page(path, frame)
        return Header(page.size, page.orientation, page.is_deep)
    with opened(path) as image:
        is_deep = image.mode.startswith(("I", "F")) or _has_deep_channels(image, path)
        return Header((image.height, image.width), pending_orientation(image), is_deep)


def upright_size(path: Path, frame: int = 0) -> Size:
    return read_header(path, frame).size


def pending_orientation(image: Image.Image) -> int:
    """The EXIF orientation of an image's pixels. Pillow turns those of a TIFF by itself."""
    # A PNG's own getexif decodes the whole file.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(2, 9) and image.format != "TIFF" else 1


@contextmanager
def opened(path: Path, frame: int = 0) -> Iterator[Image.Image]:
    """An image whose header has been read. Any failure to decode it becomes a UserError."""
    if path.suffix.lower() in UNREAD_EXTENSIONS:
        raise unread_format(path)
    try:
        with Image.open(path) as image:
            if frame:
                image.seek(tiff.read_page(path, frame).number if image.format == "TIFF" else frame)
            require_within_limit(path, image.width * image.height)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError:
        require_within_limit(path, math.inf)
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def unread_format(path: str | Path) -> UserError:
    kind = Path(path).suffix.removeprefix(".").upper()
    return UserError(f"{path} is in the format {kind}, which is not read. Convert it to PNG, JPEG or TIFF.")


def _has_deep_channels(image: Image.Image, path: Path) -> bool:
    """Whether this is a 16-bit colour PNG, of which Pillow would keep only the high bytes."""
    if image.format != "PNG" or len(image.getbands()) == 1:
        return False
    with path.open("rb") as file:
        return file.read(25)[24] == 16


def _read_deep_channels(path: Path) -> Values:
    from imagecodecs import png_decode

    return np.asarray(png_decode(path.read_bytes()))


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
