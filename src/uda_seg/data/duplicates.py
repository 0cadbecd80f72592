"""Finding the images that two sets share, whatever their names and formats."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from uda_seg.data.domain import Domain
from uda_seg.data.fingerprint import content_of
from uda_seg.data.formats.arrays import Values
from uda_seg.data.listing import Sample, spread
from uda_seg.errors import UserError


def pixel_digest(values: Values) -> bytes:
    """Of the values that a file stores, since two domains may scale one file differently."""
    rgb = np.dstack([values] * 3) if values.ndim == 2 else np.ascontiguousarray(values)
    return hashlib.sha256(rgb.data).digest() + repr(rgb.shape).encode()


def same_pixels(
    domain: Domain, samples: Sequence[Sample], other_domain: Domain, others: Sequence[Sample]
) -> list[tuple[Sample, Sample]]:
    """Each of the `others` that has the pixels of one of the `samples`, after that one.

    Of the `others`, only those of a fitting size are decoded.
    """
    digests = dict(zip(domain.read_each(partial(_digest, domain), samples), samples, strict=True))
    sizes = set(domain.native_sizes(samples, len(samples)))
    others = [sample for sample in others if sizes.intersection(other_domain.native_sizes([sample], 1))]
    found = zip(other_domain.read_each(partial(_digest, other_domain), others, "Comparing"), others, strict=True)
    return [(digests[digest], sample) for digest, sample in found if digest and digest in digests]


def without_copies(
    domain: Domain, samples: Sequence[Sample], seen_domain: Domain, seen: Sequence[Sample]
) -> list[Sample]:
    """The samples whose pixels are not those of any that was `seen`."""
    copies = {id(copy) for _, copy in same_pixels(seen_domain, seen, domain, samples)}
    return [sample for sample in samples if id(sample) not in copies]


def _digest(domain: Domain, sample: Sample) -> bytes | None:
    try:
        return pixel_digest(domain.read_values(sample))
    except UserError:  # which is named by the checks, or when the image is needed
        return None


def likely_copies(samples: Sequence[Sample], others: Sequence[Sample], most: int) -> tuple[list[Sample], list[Sample]]:
    """Without decoding: `most` pairs of files with the same bytes, and `most` of the same name."""
    sizes = {sample.image: Path(sample.image).stat().st_size for sample in (*samples, *others) if others}
    shared_sizes = {sizes[sample.image] for sample in others} & {sizes.get(sample.image) for sample in samples}

    def content(sample: Sample) -> object:
        return (content_of(sample.image), sample.frame) if sizes[sample.image] in shared_sizes else id(sample)

    pairs = []
    for key in (content, lambda sample: (Path(sample.image).stem, sample.frame)):
        known = {key(sample): sample for sample in others}
        pairs += spread([(sample, known[each]) for sample in samples if known and (each := key(sample)) in known], most)
    return [sample for sample, _ in pairs], list({id(other): other for _, other in pairs}.values())
