"""Whole images with their full-size labels, to score a model on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from uda_seg import ranks
from uda_seg.data.batch import Fault, SourceBatch
from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain, samples_of
from uda_seg.data.images import read_image
from uda_seg.data.label_map import LabelMap, ambiguities
from uda_seg.data.listing import Sample, spread
from uda_seg.data.parallel import read_ahead
from uda_seg.errors import UserError

MASKS_TRIED, IMAGES_TRIED = 8, 2


def as_batch(pixels: Pixels) -> Tensor:
    """One image (H, W, 3) as (1, 3, H, W), channels-last in memory."""
    return torch.from_numpy(pixels if pixels.flags.writeable else pixels.copy())[None].permute(0, 3, 1, 2)


@dataclass
class ScoredImages(IterableDataset[SourceBatch | Fault | None]):
    """Yields this rank's share, one image at a time. Each image goes to exactly one rank.

    A rank with none yields None, since Lightning would otherwise skip the hooks in which ranks meet.
    """

    domain: Domain
    samples: list[Sample]
    mapper: LabelMap

    @classmethod
    def validation(cls, domain: Domain, classes: Sequence[str]) -> "ScoredImages":
        return cls(domain, samples_of(domain.list_validation()), domain.mapper(classes))

    def verify(self) -> None:
        """Decodes a few of the files, and raises what is wrong with them."""
        masks = list(read_ahead(self.domain.read_mask, spread(self.samples, MASKS_TRIED)))
        for mask in masks:
            self.mapper.classes_of(mask)
        found = [(str(mask.path), mask.entries.values()) for mask in masks]
        if ambiguities(found, self.mapper):  # a few masks can raise the doubt, but only all can confirm it
            masks_read = read_ahead(self.domain.read_mask, self.samples, "Reading masks")
            for fault in ambiguities(((str(mask.path), mask.entries.values()) for mask in masks_read), self.mapper):
                raise UserError(fault)
        list(read_ahead(self.domain.read_image, spread(self.samples, IMAGES_TRIED)))

    def __iter__(self) -> Iterator[SourceBatch | Fault | None]:
        share = ranks.share(self.samples)
        yield from read_ahead(self._read_or_fault, share, "Scoring")
        if not share:
            yield None

    def read(self, sample: Sample) -> SourceBatch:
        labels = self.mapper(self.domain.read_mask(sample))
        return SourceBatch(as_batch(read_image(Path(sample.image))), torch.from_numpy(labels)[None])

    def _read_or_fault(self, sample: Sample) -> SourceBatch | Fault:
        try:
            return self.read(sample)
        except UserError as error:
            return Fault(str(error))
