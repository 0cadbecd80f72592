"""Telling masks from photographs, where nothing says which is which."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uda_seg.data.formats.arrays import Values
from uda_seg.data.formats.images import read_values
from uda_seg.data.formats.masks import distinct, packed
from uda_seg.data.formats.memo import remembered
from uda_seg.data.listing import File, Listing
from uda_seg.errors import UserError

WORDS = r"masks?|label(s|ids|trainids)?|gt|gtfine|ground_?truth|ann(ot(ations?)?)?|seg(mentation(class)?)?|semantic"
MASK_WORD = re.compile(rf"(?<![a-z])({WORDS})(?![a-z])", re.IGNORECASE)
MASK_ENDING = re.compile(rf"[-_. ]({WORDS})$", re.IGNORECASE)
LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif")
MOST_COLOURS, LARGEST_ID, EVEN_SHARE, ROWS_READ = 64, 40, 0.8, 256


class Look(NamedTuple):
    is_even: bool = False  # most pixels are like their neighbours
    colours: int = 2**24
    holds_ids: bool = False  # it is so dark that its values can only be class numbers

    @property
    def is_flat(self) -> bool:
        return self.is_even and self.colours <= MOST_COLOURS


def look_at(values: Values) -> Look:
    rows = values[:: max(1, len(values) // ROWS_READ)]
    numbers = packed(rows) if rows.ndim == 3 and rows.dtype.kind == "u" else rows
    if np.count_nonzero(numbers[:, 1:] == numbers[:, :-1]) <= EVEN_SHARE * numbers[:, 1:].size:
        return Look()
    colours = len(distinct(numbers))
    return Look(
        True, colours, bool(rows.dtype.kind in "ui" and colours > 1 and 0 <= rows.min() <= rows.max() <= LARGEST_ID)
    )


@remembered(2**12)
def look_of(path: Path) -> Look:
    try:
        return look_at(read_values(path))
    except UserError:
        return Look()


def masks_among(files: list[File]) -> list[File]:
    """The masks of a folder that holds the images too, unless the two cannot be told apart."""
    stems = {file.stem for file in files}
    endings = ((file, MASK_ENDING.search(file.stem)) for file in files)
    named = [(file, ending.start()) for file, ending in endings if ending]
    if any(file.stem[:start] in stems for file, start in named):
        return [file for file, _ in named]
    for masks, images in _divisions(files):
        if masks and images and _is_plainer(masks[0], images[0]):
            return masks
    return []


def _divisions(files: list[File]) -> Iterator[tuple[list[File], list[File]]]:
    """Ways to part the files in two: by a telling word, by extension, or by their names without numbers."""
    worded = {file for file in files if MASK_WORD.search(file.name) and file.extension not in LOSSY}
    yield sorted(worded), [file for file in files if file not in worded]
    for family_of in (lambda file: file.extension, lambda file: re.sub(r"\d+", "", file.name.rpartition("/")[2])):
        families = defaultdict(list)
        for file in files:
            families[family_of(file)].append(file)
        if len(families) == 2:
            first, second = families.values()
            if {_number(file.name) for file in first} & {_number(file.name) for file in second}:
                yield first, second
                yield second, first


def _is_plainer(mask: File, image: File) -> bool:
    look = look_of(Path(mask.path))
    return mask.extension not in LOSSY and look.is_flat and look.colours < look_of(Path(image.path)).colours


def _number(name: str) -> str:
    """What an image's name and its mask's are likely to share."""
    base = name.rpartition("/")[2].rpartition(".")[0]
    return " ".join(re.findall(r"\d+", base)) or base


def undeclared_masks(listing: Listing, seen: Mapping[str, Look], most: int | None = None) -> list[str]:
    """The files among unlabelled images that look like masks. `most` are tried for each kind of sign.

    Flat colours alone do not tell, since drawings have them too. A mask also has a telling name,
    holds class numbers, or is the flat one of two files with one number.
    """
    stills = {sample.image for sample in listing.samples if sample.frame is None}
    files = sorted((file for file in listing.files if file.path in stills), key=lambda file: file.size)
    namesakes = defaultdict(list)
    for file in files:
        namesakes[_number(file.name)].append(file)

    def look(file: File) -> Look:
        return seen.get(file.path) or look_of(Path(file.path))

    def is_named(file: File) -> bool:
        return bool(MASK_WORD.search(file.name) or MASK_WORD.search(file.path.split("/")[-2:][0]))

    def has_photograph(file: File) -> bool:
        largest = namesakes[_number(file.name)][-1]
        return largest != file and not look(largest).is_even

    # Masks compress well, so the smallest files are the ones to try.
    lossless = [file for file in files if file.extension not in LOSSY]
    named = list(filter(is_named, files))[:most]
    twins = [file for file in lossless if len(namesakes[_number(file.name)]) > 1][:most]
    found = [file for file in named if look(file).is_flat or (look(file).is_even and has_photograph(file))]
    found += [file for file in lossless[:most] if look(file).is_flat and look(file).holds_ids]
    found += [file for file in twins if look(file).is_flat and look(file).colours > 1 and has_photograph(file)]
    return sorted({file.path for file in found})
