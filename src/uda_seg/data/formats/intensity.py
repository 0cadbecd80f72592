"""From stored values of any depth and any number of bands to 8-bit RGB."""

import math
from collections.abc import Iterable, Sequence
from typing import Final, Literal

import numpy as np

from uda_seg.data.classes import Pixels
from uda_seg.data.formats.arrays import Values, map_strips
from uda_seg.errors import UserError

Range = tuple[float, float]
Intensity = Range | Literal["full"] | None
"""The stored values that become 0 and 255; `full` for all of 8 or 16 bits; None if not known."""
Bands = Sequence[int] | None

FULL: Final = "full"
FIRST_BANDS = (0, 1, 2)
NO_DATA = (0, 65535, -9999, -32768)
FULL_SCALES = (1, *(2**bits - 1 for bits in range(8, 17)))
SAMPLED_SIDE = 256


def to_pixels(values: Values, intensity: Intensity = None, bands: Bands = None, name: object = "The image") -> Pixels:
    """RGB pixels (H, W, 3). Without an `intensity`, deep values are scaled by their own range."""
    pixels = _to_8_bits(pick_bands(values, bands, name), intensity, name)
    return np.dstack([pixels] * 3) if pixels.ndim == 2 else np.ascontiguousarray(pixels)


def pick_bands(values: Values, bands: Bands, name: object) -> Values:
    """Grey values (H, W), or three bands (H, W, 3)."""
    count = 1 if values.ndim == 2 else values.shape[2]
    if count == 1:
        return values.reshape(values.shape[:2])
    if count == 3 and tuple(bands or FIRST_BANDS) == FIRST_BANDS:
        return values
    if not bands:
        example = "[0,1,2]" if count > 3 else "[0]"
        raise UserError(
            f"{name} has {count} bands. Say which are red, green and blue, or which "
            f"one is grey, with bands={example} or the like (source.bands, target.bands)."
        )
    if max(bands) >= count:
        raise UserError(
            f"{name} has {count} bands, so bands={list(bands)} is out of range. Count them from 0 to {count - 1}."
        )
    return values[..., list(bands) if len(bands) == 3 else bands[0]]


def scales_8_bits(intensity: Intensity) -> bool:
    """Whether a range is one of 8-bit values. Any other leaves 8-bit files as they are."""
    return isinstance(intensity, tuple) and intensity[0] >= 0 and 1 < intensity[1] <= 255


def _to_8_bits(values: Values, intensity: Intensity, name: object) -> Pixels:
    if values.dtype == np.uint8 and not scales_8_bits(intensity):
        return values
    if intensity == FULL:
        if values.dtype.kind == "f" or values.min() < 0 or values.max() > 65535:
            raise UserError(
                f"{name} has values that 16 bits do not hold. Give those that become 0 and 255 as intensity=[low,high]."
            )
        return (values >> 8).astype(np.uint8)
    low, high = intensity or range_of([values]) or (0, 255)

    def scale(strip: Values) -> Values:
        shares = (np.clip(strip.astype(float), low, high) - low) / (high - low)
        return np.rint(255 * np.nan_to_num(shares))

    return map_strips(scale, values, np.uint8)


def range_of(images: Iterable[Values]) -> Range | None:
    """The range of a sensor whose bits the values fill, or else one around nearly all of them.

    So 12-bit photographs get (0, 4095), and thermal frames the narrow band that they lie in.
    """
    if not (samples := [_sampled(image) for image in images]):
        return None
    values = np.concatenate(samples)
    measured = values[~np.isin(values, NO_DATA)]
    for candidates in (measured, values):
        low, high = np.quantile(candidates, [0.001, 0.999]).tolist() if len(candidates) else (0, 0)
        if low < high:
            break
    else:
        return (0, max(high, 1)) if high >= 0 else (high, 0)
    full_scale = next((top for top in FULL_SCALES if top >= high), math.inf)
    if low >= 0 and high - low > full_scale / 2:
        return 0, full_scale
    margin = (high - low) / 20
    digits = 1 - math.floor(math.log10(margin))
    return round(low - margin, digits), round(high + margin, digits)


def _sampled(image: Values) -> Values:
    rows, columns = (max(1, side // SAMPLED_SIDE) for side in image.shape[:2])
    values = image[::rows, ::columns].astype(float).ravel()
    return values[abs(values) < 1e30]  # without NaN and the floats that mark missing data


def checked_intensity(key: str, intensity: object) -> Intensity:
    match intensity:
        case None:
            return None
        case "full":
            return FULL
        case [int() | float() as low, int() | float() as high] if 0 < high - low < math.inf:
            return low, high
    raise UserError(
        f"{key}={intensity} is not a range. Give the stored values that become 0 and "
        "255, such as [0,4095], or full for all of 16 bits."
    )


def checked_bands(key: str, bands: object) -> tuple[int, ...] | None:
    match bands:
        case None:
            return None
        case [int()] | [int(), int(), int()] if min(bands) >= 0:
            return tuple(bands)
    raise UserError(
        f"{key}={bands} does not name bands. Give those of red, green and blue, "
        "counted from 0, such as [2,1,0], or one for grey, such as [3]."
    )
