"""From what a user has, a file or an image in memory, to the pixels that a model expects."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.arrays import Size, Values
from uda_seg.data.formats.images import WorkingSize, drawable, read_header, read_image, working_size
from uda_seg.data.formats.intensity import scales_8_bits, to_pixels
from uda_seg.data.formats.tiff import MOST_BANDS
from uda_seg.errors import UnreadKey, UserError
from uda_seg.store.framing import Framing

Picture = str | Path | Image.Image | Values
FAR = 2.5  # a scale that differs by more than this factor from all that a run saw


def pixels_of(image: Picture, framing: Framing) -> Pixels:
    """Upright RGB pixels (H, W, 3), scaled as the run's target was."""
    if isinstance(image, str | Path):
        return read_image(Path(image).expanduser(), intensity=framing.intensity, bands=framing.bands)
    if isinstance(image, Image.Image):
        image = drawable(ImageOps.exif_transpose(image))
        opaque = image.convert(image.mode.removesuffix("A")) if image.mode.endswith("A") else image
        return to_pixels(np.asarray(opaque), framing.intensity, framing.bands)
    if not isinstance(image, np.ndarray):
        raise UserError(f"Give a path, a PIL image, an array or a tensor to predict, and not a {type(image).__name__}.")
    has_few_bands = image.ndim == 3 and image.shape[2] <= max(MOST_BANDS, image.shape[0])
    if not image.size or not (image.ndim == 2 or has_few_bands):
        raise UserError(f"An array must be one image (H, W, 3), and this one is {image.shape}. Put its channels last.")
    if image.dtype not in (np.uint8, np.uint16) and not isinstance(framing.intensity, tuple):
        raise UserError(
            f"The range of an array of {image.dtype} is not known. Give it as uint8, or say "
            "which values are black and white, as in uda_seg.load(path, intensity=[0, 1])."
        )
    return to_pixels(image, framing.intensity, framing.bands, "The array")


def require_scaled(key: str, framing: Framing, files: Iterable[str]) -> None:
    """Refuses a stated range that would leave all of the files as they are."""
    if not scales_8_bits(framing.intensity) and not any(map(_is_deep, dict.fromkeys(files))):
        raise UnreadKey(key, "These images have 8 bits, which that range leaves as they are. Leave it out.")


def _is_deep(file: str) -> bool:
    with suppress(UserError):  # which is reported when the file is read
        return read_header(Path(file)).is_deep
    return False


def require_familiar_sizes(framing: Framing, images: Iterable[tuple[object, Size]]) -> None:
    """Asks about an image, given with its name, that would be resized far more or less than the run's were.

    It may show the same view with other pixels, or a larger or smaller area at the same scale.
    """
    if not framing.native_sizes or not framing.size:
        return
    seen = {native: _scale(native, framing.size) for native in framing.native_sizes}
    for name, size in images:
        scale = _scale(size, framing.size)
        if min(seen.values()) / FAR <= scale <= max(seen.values()) * FAR:
            continue
        nearest = min(seen, key=lambda native: abs(math.log(seen[native] / scale)))
        kind = "a mosaic or an orthophoto" if scale < seen[nearest] else "a cut-out"
        raise UserError(
            f"{name} is {size[1]}×{size[0]}, and the nearest size that the run saw is {nearest[1]}×{nearest[0]}. "
            f"If it shows the same kind of view at another resolution, pass size={_as_key(framing.size)}. "
            f"If things in it are as many pixels across as in the run's images, as in {kind}, "
            f"pass size={_as_key(_size_for(size, seen[nearest]))}."
        )


def _scale(native: Size, size: WorkingSize) -> float:
    return math.sqrt(math.prod(working_size(native, size)) / math.prod(native))


def _size_for(native: Size, scale: float) -> WorkingSize:
    """The `size` that scales an image by this factor."""
    if scale == 1:
        return None
    probe = 1000 * max(native)  # so large that rounding does not count
    return max(2, round(probe * scale / _scale(native, probe)))


def _as_key(size: WorkingSize) -> str:
    return f"[{size[0]},{size[1]}]" if isinstance(size, Sequence) else str(size or "null")
