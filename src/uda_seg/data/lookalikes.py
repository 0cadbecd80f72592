"""Telling masks from photographs, where nothing says which is which."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from uda_seg.data.formats.images import read_values
from uda_seg.data.formats.masks import distinct, packed
from uda_seg.data.formats.memo import remembered
from uda_seg.data.listing import File, Sample, spread
from uda_seg.errors import UserError

T = TypeVar("T")

WORDS = r"masks?|label(s|ids|trainids)?|gt|gtfine|ground_?truth|ann(ot(ations?)?)?|seg(mentation(class)?)?|semantic"
MASK_WORD = re.compile(rf"(?<![a-z])({WORDS})(?![a-z])", re.IGNORECASE)
MASK_ENDING = re.compile(rf"[-_. ]({WORDS})$", re.IGNORECASE)
LOSSY = (".jpg", ".jpeg", ".jpe", ".jfif")
MOST_COLOURS, LARGEST_ID, ROWS_READ = 64, 40, 256


class Look(NamedTuple):
    colours: int
    is_flat: bool  # a few colours in even areas
    holds_ids: bool  # and these so dark that they can only be class numbers


@remembered(2**18)
def look_of(path: Path) -> Look:
    values = None
    if path.suffix.lower() not in LOSSY:
        with suppress(UserError):
            values = read_values(path)
    if values is None or not values.size:
        return Look(2**24, False, False)
    rows = values[:: max(1, len(values) // ROWS_READ)]
    numbers = packed(rows) if rows.ndim == 3 and rows.dtype.kind == "u" else rows
    colours = len(distinct(numbers))
    is_flat = colours <= MOST_COLOURS and np.mean(numbers[:, 1:] == numbers[:, :-1]) > 0.8
    return Look(colours, bool(is_flat), bool(is_flat and colours > 1 and rows.max() <= LARGEST_ID))


def masks_among(files: list[File]) -> list[File]:
    """The masks of a folder that holds the images too. None if the two cannot be told apart."""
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
    return look.is_flat and look.colours < look_of(Path(image.path)).colours


def _number(name: str) -> str:
    """What an image's name and its mask's are likely to share."""
    base = name.rpartition("/")[2].rpartition(".")[0]
    return " ".join(re.findall(r"\d+", base)) or base


def undeclared_masks(samples: list[Sample], most: int | None = None) -> list[str]:
    """The files among unlabelled images that look like masks. `most` are tried for each kind of sign.

    Flat colours alone do not tell, since drawings have them too. A mask also has a telling name,
    holds class numbers, or is the flat one of two files with one number.
    """
    stills = [sample.image for sample in samples if sample.frame is None]
    lossless = [path for path in stills if not path.lower().endswith(LOSSY)]
    named = [path for path in lossless if MASK_WORD.search("/".join(path.split("/")[-2:]))]
    named += [sample.image for sample in samples if sample.frame is None and MASK_WORD.search(sample.name)]
    by_number = defaultdict(list)
    for path in stills:
        by_number[_number(path)].append(path)
    twins = [paths[:4] for paths in by_number.values() if len(paths) > 1]

    def tried(items: list[T]) -> list[T]:
        return spread(items, most or len(items))

    found = [path for path in tried(named) if look_of(Path(path)).is_flat]
    found += [path for path in tried(lossless) if look_of(Path(path)).holds_ids]
    for paths in tried(twins):
        looks = {path: look_of(Path(path)) for path in paths}
        if not all(look.is_flat for look in looks.values()):
            found += [path for path, look in looks.items() if look.is_flat and look.colours > 1]
    return sorted(set(found))
