"""The files of a folder tree, and the samples that they make."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from uda_seg.data.formats import images, video
from uda_seg.data.formats.annotations import Annotation
from uda_seg.data.formats.arrays import spread as spread
from uda_seg.data.formats.masks import Legend
from uda_seg.errors import UserError, abridge
from uda_seg.files import digest

Patterns = str | Sequence[str] | None


class File(NamedTuple):
    name: str  # relative to the folder that was listed
    path: str
    size: int

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]

    @property
    def extension(self) -> str:
        _, dot, ending = self.name.rpartition("/")[2].rpartition(".")
        return dot and dot + ending.lower()


class Sample(NamedTuple):
    name: str
    image: str  # paths are kept as text, as 50,000 Path objects take a noticeable time to make
    label: str | None = None  # the mask, or the file that holds the annotation
    frame: int | None = None  # of a video, or the page of a TIFF that has several
    annotation: Annotation | None = None
    legend: Legend = ()

    @property
    def where(self) -> str:
        """How a message names the image."""
        return self.image if self.frame is None else f"frame {self.frame} of {self.image}"


@dataclass
class Listing:
    """The samples of one folder, what is wrong with it, and what was left out."""

    samples: list[Sample] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # how its files were understood
    excluded: int = 0
    passed_over: list[File] = field(default_factory=list)  # neither images nor labels
    unused_labels: list[str] = field(default_factory=list)  # those without an image
    files: list[File] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """Of the names and sizes of the images and of all masks, as a format-1 stage records it."""
        return digest([(file.name, file.size) for file in self.files])


def samples_of(listings: list[Listing]) -> list[Sample]:
    """All samples, if nothing is wrong with them."""
    require_sound([fault for listing in listings for fault in listing.faults])
    return [sample for listing in listings for sample in listing.samples]


def require_sound(faults: list[str]) -> None:
    if faults:
        raise UserError(abridge(faults, 5, "\n"))


def names_in(samples: Iterable[Sample]) -> list[str]:
    """The class names that the samples' label files give, in their order."""
    legends = {id(sample.legend): sample.legend for sample in samples}  # a folder's samples share one
    return list(dict.fromkeys(name for legend in legends.values() for _, name in legend))


def parted(samples: list[Sample], names: Container[str]) -> tuple[list[Sample], list[Sample]]:
    """The samples that are not among the `names`, and those that are."""
    others = [sample for sample in samples if sample.name not in names]
    return others, [sample for sample in samples if sample.name in names]


def find_files(folder: Path, skip: Iterable[Path] = ()) -> list[File]:
    """All files below a folder by name, without hidden ones and those in the folders to `skip`."""
    return sorted(_walk(str(folder), "", {each.resolve() for each in (folder, *skip)}))


def find_images(folder: Path) -> list[File]:
    """Images and videos, and the pictures in formats that are not read, which are to be named."""
    extensions = {*images.EXTENSIONS, *images.UNREAD_EXTENSIONS, *video.EXTENSIONS}
    return [file for file in find_files(folder) if file.extension in extensions]


def _walk(folder: str, prefix: str, seen: set[Path]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            name = prefix + unicodedata.normalize("NFC", entry.name)
            if not entry.is_dir():
                yield File(name, entry.path, entry.stat().st_size if entry.is_file() else 0)
            elif (real := Path(entry.path).resolve()) not in seen and not _is_a_run(real):
                yield from _walk(entry.path, name + "/", seen | {real})


def _is_a_run(folder: Path) -> bool:
    """A run_dir may lie below a folder of images, and its pictures are none of them."""
    return (folder / "run.json").exists() and (folder / "config.yaml").exists()


def empty_files(files: Iterable[File]) -> list[str]:
    return [
        f"{file.path} is empty or a broken link. Replace it, or list it under exclude."
        for file in files
        if not file.size
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def as_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def matcher(patterns: Patterns) -> Callable[[File], bool]:
    """Matches a file's name or relative path, with or without its extension, to the letter or as a glob.

    A single pattern that begins with `!` matches all other files.
    """
    if isinstance(patterns, str) and patterns.startswith("!"):
        unwanted = matcher(patterns[1:])
        return lambda file: not unwanted(file)
    literals = {unicodedata.normalize("NFC", str(pattern)) for pattern in as_list(patterns)}
    match = re.compile("|".join(map(fnmatch.translate, literals))).match

    def matches(file: File) -> bool:
        base = file.name.rpartition("/")[2]
        names = {file.name, file.stem, base, base.rpartition(".")[0]}
        return file.path in literals or not names.isdisjoint(literals) or any(map(match, names))

    return matches if literals else lambda file: False
