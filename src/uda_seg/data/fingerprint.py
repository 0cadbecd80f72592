"""Telling whether data is the same, wherever it has been moved or copied to."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from uda_seg.data.listing import Sample
from uda_seg.files import digest

# The compressed formats end in a checksum of their content, or change in length and in their last bytes with it.
COMPRESSED = {".png", ".jpg", ".jpeg", ".jfif", ".webp"}
BLOCK, BLOCKS, WHOLE_UP_TO = 4096, 64, 2**22


def fingerprint(groups: Sequence[Sequence[Sample]]) -> dict[str, str]:
    """A digest of each sample's image and then of its labels, by `FOLDER NUMBER/NAME`."""
    content = cache(content_of)  # the pages of a stack share their file

    def label(sample: Sample) -> object:
        if sample.annotation:  # the image's own shapes, and not the whole of a COCO file
            return label_identity(sample)
        mask = sample.label and content(sample.label, True)
        return (mask, label_identity(sample)) if sample.legend else mask

    return {
        f"{group}/{sample.name}": image + digest(label(sample))[:8]
        for group, samples in enumerate(groups)
        for sample, image in zip(samples, image_prints(samples), strict=True)
    }


def image_prints(samples: Sequence[Sample]) -> list[str]:
    """The start of each sample's fingerprint, which tells its image whatever labels that has."""
    content = cache(content_of)  # the frames of a clip share their file
    return [image_part(digest(content(sample.image), sample.frame)) for sample in samples]


def image_part(sample_print: str) -> str:
    return sample_print[:12]


def label_identity(sample: Sample) -> object:
    """What decides a sample's labels, besides the content of a mask file."""
    shapes = sample.annotation.shapes if sample.annotation else ()
    outlines = [(shape.name, shape.figure.name, zlib.crc32(shape.data)) for shape in shapes]
    return sample.frame, outlines, _legend_digest(sample.legend)


_legend_digest = lru_cache(64)(digest)


def content_of(path: str, whole: bool = False) -> tuple[int, bytes]:
    """Reads as little of a file as tells it from another, so that a large data set starts in seconds."""
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if Path(path).suffix.lower() in COMPRESSED:
            starts = [max(0, size - BLOCK)]
        elif whole or size <= WHOLE_UP_TO:
            return size, hashlib.file_digest(file, "sha256").digest()
        else:
            starts = [index * (size - BLOCK) // (BLOCKS - 1) for index in range(BLOCKS)]
        return size, hashlib.sha256(b"".join(os.pread(file.fileno(), BLOCK, start) for start in starts)).digest()
