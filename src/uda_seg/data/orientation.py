"""Whether a mask was drawn on its photograph as that is shown, or as it is stored before EXIF rotation."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from uda_seg.data.formats.images import read_header
from uda_seg.data.listing import Sample
from uda_seg.errors import UserError

UPRIGHT, STORED = "upright", "stored"


class Turn(NamedTuple):
    orientation: int  # the image's, or 1 if its mask cannot be lacking it
    follows: str | None  # what the mask's shape shows, if anything


def turn_of(sample: Sample) -> Turn:
    image = read_header(Path(sample.image), sample.frame or 0)
    if image.orientation == 1 or (sample.annotation and sample.annotation.is_upright):
        return Turn(1, None)
    if sample.annotation:
        size = sample.annotation.size
    elif (mask := read_header(Path(str(sample.label)), sample.frame or 0)).orientation == 1:
        size = mask.size
    else:
        return Turn(1, None)
    if image.size == image.stored_size or size is None:
        return Turn(image.orientation, None)
    return Turn(image.orientation, STORED if size == image.stored_size else UPRIGHT)


def shown_by(samples: Iterable[Sample]) -> str | None:
    """What the pairs that were turned on their side show, if there are any and they agree."""
    shown = set()
    for sample in samples:
        with suppress(UserError):
            shown.add(turn_of(sample).follows)
    shown.discard(None)
    return shown.pop() if len(shown) == 1 else None


def unsettled(sample: Sample) -> UserError:
    return UserError(
        f"{sample.image} has an EXIF rotation that its label {sample.label} lacks, and the other pairs "
        f"do not show which way up the labels are. Set mask_orientation={UPRIGHT} on its domain if they "
        f"match the photographs as a viewer shows them, or {STORED} if they match the stored pixels."
    )
