"""Which label file belongs to which image, by what their names share."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from uda_seg.data.formats.images import EXTENSIONS
from uda_seg.data.listing import File, spread

NAMES_TRIED = 200


class Affixes(NamedTuple):
    """How the names of one kind of file begin and end. None stands for what they all share."""

    prefix: str | None = None
    suffix: str | None = None

    def select(self, files: Iterable[File]) -> list[File]:
        """A suffix's extension counts only if it stands alone, as in `.png`."""
        prefix, suffix = self.prefix or "", _bare(self.suffix)
        extension = "" if suffix else (self.suffix or "").lower()
        return [
            file
            for file in files
            if _base(file).startswith(prefix) and file.stem.endswith(suffix) and extension in ("", file.extension)
        ]

    def key(self, file: File) -> str:
        """What is left of a name between the affixes, after its folder."""
        folder, slash, base = file.stem.rpartition("/")
        return folder + slash + base.removesuffix(self.suffix or "").removeprefix(self.prefix or "")

    def name(self, key: str) -> str:
        folder, slash, base = key.rpartition("/")
        return f"{folder}{slash}{self.prefix or ''}{base}{self.suffix or ''}"


@dataclass
class Pairing:
    pairs: list[tuple[File, File]] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unused: list[File] = field(default_factory=list)  # the labels of no image
    left_out: list[File] = field(default_factory=list)  # those of images that are not used
    rule: str | None = None  # if it was found, and names differ by more than their extensions


def pair(
    images: list[File], labels: list[File], given: tuple[Affixes, Affixes], folder: Path, others: Iterable[File] = ()
) -> Pairing:
    """Pairs files whose relative names agree but for their extensions and affixes.

    The labels of `others`, which are images that were left out, do not count as unused.
    """
    ours, theirs = best_affixes(images, labels, given)
    candidates, owners, found = defaultdict(list), dict[File, str](), Pairing()
    for label in labels:
        candidates[theirs.key(label)].append(label)
    extension = labels[0].extension
    some_pair = any(image.name in candidates or ours.key(image) in candidates for image in images)
    for image in images:
        match candidates.get(image.name) or candidates.get(ours.key(image), []):
            case [label] if label in owners:
                found.faults.append(
                    f"{label.path} is the mask of two images, {owners[label]} and {image.path}. Rename or remove one."
                )
            case [label]:
                owners[label] = image.path
                found.pairs.append((image, label))
            case []:
                expected = folder / f"{theirs.name(ours.key(image))}{extension}"
                found.faults.append(_no_label(image, expected) if some_pair else _no_rule(image, labels[0]))
            case [first, second, *_]:
                found.faults.append(
                    f"{image.path} has two masks, {first.path} and {second.path}. "
                    f"Remove one, or choose with label_suffix={second.extension}."
                )
    known = {key for image in (*images, *others) for key in (image.name, ours.key(image))}
    found.unused = [label for key in candidates.keys() - known for label in candidates[key]]
    found.left_out = [label for key in candidates.keys() & known for label in candidates[key] if label not in owners]
    was_found = [affix and not stated for affix, stated in zip(ours + theirs, given[0] + given[1], strict=True)]
    if found.pairs and any(was_found):
        image, label = found.pairs[0]
        found.rule = f"{ours.name('NAME')}{image.extension} pairs with {theirs.name('NAME')}{label.extension}"
    return found


def best_affixes(images: list[File], labels: list[File], given: tuple[Affixes, Affixes]) -> tuple[Affixes, Affixes]:
    """The shortest affixes that pair the most files."""
    keys = {affixes: set(map(affixes.key, labels)) for affixes in _possible(labels, given[1])}
    tried = spread(images, NAMES_TRIED)
    ways = product(_possible(images, given[0]), keys)
    return max(ways, key=lambda way: len(keys[way[1]].intersection(map(way[0].key, tried)) - {""}))


def _possible(files: list[File], given: Affixes) -> list[Affixes]:
    """An ending begins at a separator. A beginning stops after one, or before a number."""
    bases = [_base(file) for file in files]
    start = os.path.commonprefix(bases)  # noqa: RUF071
    end = os.path.commonprefix([base[::-1] for base in bases])[::-1]  # noqa: RUF071
    cuts = [match.end() for match in re.finditer(r"[-_. ]|\D(?=\d)", bases[0] if bases else "")]
    prefixes = ["", *(start[:cut] for cut in cuts if cut <= len(start))]
    suffixes = ["", *(end[match.start() :] for match in re.finditer(r"[-_. ]", end))]
    return [
        Affixes(prefix, suffix)
        for prefix in (prefixes if given.prefix is None else [given.prefix])
        for suffix in (suffixes if given.suffix is None else [_bare(given.suffix)])
    ]


def _no_label(image: File, expected: Path) -> str:
    fix = "Add it (an empty one if the image shows no objects)" if expected.suffix == ".txt" else "Add it"
    return f"{image.path} has no label: there is no {expected} or the like. {fix}, or list the image under exclude."


def _no_rule(image: File, label: File) -> str:
    return (
        f"{image.path} has no label, and no image is named as {label.path} or the labels beside it are. "
        "Say how names differ with image_prefix, image_suffix, label_prefix and label_suffix."
    )


def _base(file: File) -> str:
    return file.stem.rpartition("/")[2]


def _bare(suffix: str | None) -> str:
    """A suffix without the extension that it may have been given with."""
    stem, dot, extension = (suffix or "").rpartition(".")
    return stem if dot + extension.lower() in (*EXTENSIONS, ".json", ".txt") else suffix or ""
