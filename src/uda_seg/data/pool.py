"""The training images of one domain, and their order."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from uda_seg.data.cache import Cache
from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain
from uda_seg.data.fingerprint import label_identity
from uda_seg.data.label_map import LabelMap
from uda_seg.data.listing import Sample
from uda_seg.ops.draws import generator


@dataclass
class Pool:
    """`groups` holds the samples of each of the domain's folders. Folders are drawn from equally often."""

    domain: Domain
    groups: list[list[Sample]]
    cache: Cache

    @property
    def samples(self) -> list[Sample]:
        return [sample for group in self.groups for sample in group]

    def locate(self, purpose: str, seed: int, position: int) -> tuple[int, int]:
        """The group and index at a position of the endless stream. Each group is shuffled anew for each pass."""
        turn, group = divmod(position, len(self.groups))
        lap, index = divmod(turn, len(self.groups[group]))
        return group, int(_shuffled(purpose, seed, group, lap, len(self.groups[group]))[index])

    def image(self, sample: Sample) -> Pixels:
        domain = self.domain
        settings = domain.size, domain.resample, domain.used_intensity, domain.used_bands, sample.frame
        return self.cache.get([sample.image], settings, lambda: domain.read_image(sample))

    def labels(self, sample: Sample, mapper: LabelMap) -> Pixels:
        domain = self.domain
        files = [sample.image, str(sample.label)]
        settings = domain.size, domain.mask_turn(sample), domain.mask_settings, mapper, label_identity(sample)
        return self.cache.get(files, settings, lambda: domain.read_labels(sample, mapper))


@lru_cache(maxsize=64)
def _shuffled(purpose: str, seed: int, group: int, lap: int, count: int) -> NDArray[np.int64]:
    return generator(f"order of {purpose}", seed, group, lap).permutation(count)
