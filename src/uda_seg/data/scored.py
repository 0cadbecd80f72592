"""Whole images with their full-size labels, to score a model on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import IterableDataset

from uda_seg import distributed
from uda_seg.data.batch import Fault, SourceBatch
from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain, samples_of
from uda_seg.data.label_map import LabelMap, ambiguities
from uda_seg.data.listing import Sample, spread
from uda_seg.data.parallel import read_ahead
from uda_seg.errors import UserError
from uda_seg.ops.losses import IGNORE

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
        # A few masks can raise a doubt, but only all of them can confirm it.
        if self._doubts(spread(self.samples, MASKS_TRIED)) and (faults := self._doubts(self.samples)):
            raise UserError(faults[0])
        list(read_ahead(self.domain.read_image, spread(self.samples, IMAGES_TRIED)))

    def _doubts(self, samples: list[Sample]) -> list[str]:
        found, classes = [], set[int | None]()
        for mask in read_ahead(self.domain.read_mask, samples, "Reading masks"):
            found.append((str(mask.path), mask.entries.values()))
            classes.update(self.mapper.classes_of(mask).values())
        if samples and classes <= {None, IGNORE}:
            return [f"Every pixel of {samples[0].label} and the masks beside it is ignored. Correct label_map."]
        return ambiguities(found, self.mapper)

    def __iter__(self) -> Iterator[SourceBatch | Fault | None]:
        share = distributed.shard(self.samples)
        yield from read_ahead(self._read_or_fault, share, "Scoring")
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
