"""Finding the images of a folder tree, and the mask of each."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uda_seg.data.formats.arrays import spread as spread
from uda_seg.data.formats.images import EXTENSIONS
from uda_seg.files import digest


class File(NamedTuple):
    name: str  # relative to the folder that was listed
    path: str
    size: int

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


class Sample(NamedTuple):
    name: str
    image: str  # paths are kept as text, as 50,000 Path objects take a noticeable time to make
    label: str | None = None
    frame: int | None = None  # of a video, or the page of a TIFF that has several


@dataclass
class Listing:
    """The samples of one folder, and what is wrong with it."""

    samples: list[Sample] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    excluded: int = 0
    files: list[File] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """Of the names and sizes, so it survives a copy to another disk."""
        return digest([(file.name, file.size) for file in self.files])


def find_images(folder: Path, skip: Path | None = None) -> list[File]:
    """All image files below a folder by name, without hidden ones and those in the folder `skip`."""
    seen = {folder.resolve()} | ({skip.resolve()} if skip else set())
    return sorted(_walk(str(folder), "", seen))


def _walk(folder: str, prefix: str, seen: set[Path]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            name = prefix + unicodedata.normalize("NFC", entry.name)
            if entry.is_dir():
                if (real := Path(entry.path).resolve()) not in seen:
                    yield from _walk(entry.path, name + "/", seen | {real})
            elif "." + name.rpartition(".")[2].lower() in EXTENSIONS:
                yield File(name, entry.path, entry.stat().st_size if entry.is_file() else 0)


def with_suffix(files: list[File], suffix: str | None) -> list[File]:
    ending = _bare(suffix)
    return [file for file in files if file.stem.endswith(ending)]


def pair(
    images: list[File], masks: list[File], image_suffix: str | None, label_suffix: str | None, folder: Path
) -> Listing:
    """Pairs files whose relative names agree but for their extensions and suffixes.

    A suffix that is not given is the ending that all names share, such as `_mask`, where that pairs more files.
    """
    ways = [(ours, theirs) for ours in _suffixes(images, image_suffix) for theirs in _suffixes(masks, label_suffix)]
    ours, theirs = max(ways, key=lambda way: len(_keys(images, way[0]) & _keys(masks, way[1])))
    candidates, claims = defaultdict(list), defaultdict(list)
    for mask in masks:
        candidates[mask.stem.removesuffix(theirs)].append(mask)
    listing = Listing()
    for image in images:
        key = image.stem.removesuffix(ours)
        match candidates.get(image.name) or candidates.get(key, []):
            case [mask]:
                listing.samples.append(Sample(image.name, image.path, mask.path))
                listing.faults += empty_files([mask])
                claims[mask.path].append(image.path)
            case []:
                listing.faults.append(
                    f"{image.path} has no label: there is no {folder / key}{theirs}.png or the like. "
                    "Add it, set image_suffix and label_suffix if names differ, or list the image under exclude."
                )
            case [first, second, *_]:
                listing.faults.append(f"{image.path} has two masks, {first.path} and {second.path}. Remove one.")
    listing.faults += [
        f"{mask} is the mask of two images, {owners[0]} and {owners[1]}. Rename or remove one."
        for mask, owners in claims.items()
        if len(owners) > 1
    ]
    return listing


def empty_files(files: list[File]) -> list[str]:
    return [
        f"{file.path} is empty or a broken link. Replace it, or list it under exclude."
        for file in files
        if not file.size
    ]


def _bare(suffix: str | None) -> str:
    """A suffix without the extension that it may have been given with."""
    stem, dot, extension = (suffix or "").rpartition(".")
    return stem if dot + extension.lower() in EXTENSIONS else suffix or ""


def _suffixes(files: list[File], given: str | None) -> list[str]:
    if given is not None:
        return [_bare(given)]
    backwards = os.path.commonprefix([file.stem[::-1] for file in files])  # noqa: RUF071
    shared = backwards[::-1].rpartition("/")[2]
    return ["", *(shared[match.start() :] for match in re.finditer(r"[-_. ]", shared))]


def _keys(files: list[File], suffix: str) -> set[str]:
    return {file.stem.removesuffix(suffix) for file in files}
