"""Telling whether data is the same, wherever it has been moved or copied to."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from uda_seg.data.listing import Sample
from uda_seg.files import digest

# The compressed formats end in a checksum of their content, or change in length and in their last bytes with it.
COMPRESSED = {".png", ".jpg", ".jpeg", ".jfif", ".webp"}
BLOCK, BLOCKS, WHOLE_UP_TO = 4096, 64, 2**22


def fingerprint(groups: Sequence[Sequence[Sample]]) -> dict[str, str]:
    """A digest of each sample's files, by `FOLDER NUMBER/NAME`."""
    return {
        f"{group}/{sample.name}": digest(_content(sample.image), sample.label and _content(sample.label, True))[:12]
        for group, samples in enumerate(groups)
        for sample in samples
    }


def _content(path: str, whole: bool = False) -> tuple[int, bytes]:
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
