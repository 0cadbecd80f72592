"""Whole images with their full-size labels, to score a model on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from uda_seg import distributed
from uda_seg.data.batch import Fault, SourceBatch
from uda_seg.data.checks import MASKS_TRIED, faults_of
from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain, samples_of
from uda_seg.data.label_map import LabelMap
from uda_seg.data.listing import Listing, Sample, require_sound
from uda_seg.data.survey import Survey
from uda_seg.errors import UserError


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
    def validation(cls, domain: Domain, classes: Sequence[str]) -> ScoredImages:
        return cls(domain, samples_of(domain.list_validation()), domain.mapper(classes))

    def verify(self) -> None:
        """Decodes a few of the files, and raises what is wrong with them."""
        survey = Survey("validation", self.domain, [Listing(self.samples)], self.mapper, MASKS_TRIED)
        require_sound(faults_of(survey))

    def __iter__(self) -> Iterator[SourceBatch | Fault | None]:
        share = distributed.shard(self.samples)
        yield from self.domain.read_each(self._read_or_fault, share, "Scoring")
        if not share:
            yield None

    def read(self, sample: Sample) -> SourceBatch:
        labels = self.mapper(self.domain.read_mask(sample))
        return SourceBatch(as_batch(self.domain.read_native(sample)), torch.from_numpy(labels)[None])

    def _read_or_fault(self, sample: Sample) -> SourceBatch | Fault:
        try:
            return self.read(sample)
        except UserError as error:
            return Fault(str(error))
