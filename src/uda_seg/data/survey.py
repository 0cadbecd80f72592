"""What the files of one part of the data hold: all of them for `check`, and a sample for `train`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from uda_seg.data.class_counts import pixels_per_class
from uda_seg.data.domain import Domain
from uda_seg.data.duplicates import pixel_digest
from uda_seg.data.formats.arrays import Size
from uda_seg.data.formats.intensity import to_pixels
from uda_seg.data.formats.masks import Entry
from uda_seg.data.label_map import LabelMap
from uda_seg.data.listing import Listing, Sample, spread
from uda_seg.data.lookalikes import Look, look_at
from uda_seg.errors import UserError

MOST_ENTRIES = 256
IMAGES_TRIED = 2


@dataclass
class Reading:
    """What one sample's files hold, as far as they were read."""

    sample: Sample
    size: Size | None = None
    digest: bytes | None = None  # of the image's pixels
    look: Look | None = None
    entries: Sequence[Entry] = ()
    pixels: Sequence[int] = ()  # of each class
    ground_share: float | None = None  # how much of the lowest quarter the domain's `ground` covers
    faults: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """One part of the data. Its `role` is `source`, `labelled`, `target` or `validation`.

    It reads `most` samples of each folder, and of those all masks but few images. With None it reads all.
    """

    role: str
    domain: Domain
    listings: list[Listing]
    mapper: LabelMap | None = None
    most: int | None = None
    readings: list[Reading] = field(init=False)

    def __post_init__(self) -> None:
        chosen, self._decoded = [], set[int]()
        for listing in self.listings:
            samples = spread(listing.samples, self.most or len(listing.samples))
            chosen += samples
            self._decoded.update(map(id, spread(samples, IMAGES_TRIED) if self.most else samples))
        self.readings = list(self.domain.read_each(self._read, chosen, "Checking"))

    @property
    def samples(self) -> list[Sample]:
        return [sample for listing in self.listings for sample in listing.samples]

    @property
    def is_whole(self) -> bool:
        return len(self.readings) == len(self.samples)

    @property
    def sound(self) -> list[Sample]:
        return [reading.sample for reading in self.readings if reading.size and not reading.faults]

    @property
    def sizes(self) -> Counter[Size]:
        return Counter(reading.size for reading in self.readings if reading.size)

    @property
    def shares(self) -> list[float]:
        """Each class's percentage of the labelled pixels; nothing if there are none."""
        totals = np.sum([reading.pixels for reading in self.readings if len(reading.pixels)], axis=0)
        return (100 * totals / totals.sum()).tolist() if totals.any() else []

    def _read(self, sample: Sample) -> Reading:
        reading = Reading(sample)
        for read in (self._read_image, self._read_labels):
            try:
                read(reading)
            except UserError as error:
                reading.faults.append(str(error))
        return reading

    def _read_image(self, reading: Reading) -> None:
        if id(reading.sample) in self._decoded and _has_content(reading.sample.image):
            values = self.domain.read_values(reading.sample)
            to_pixels(values[:1], self.domain.used_intensity, name=reading.sample.image)  # which may be refused
            reading.size, reading.digest = (values.shape[0], values.shape[1]), pixel_digest(values)
            reading.look = look_at(values) if self.role == "target" else None

    def _read_labels(self, reading: Reading) -> None:
        sample = reading.sample
        if not (sample.label and _has_content(sample.image) and (sample.annotation or _has_content(sample.label))):
            return
        mask = self.domain.read_mask(sample)
        reading.entries = () if mask.legend else list(mask.entries.values())[:MOST_ENTRIES]
        if self.mapper:
            labels, classes = self.mapper(mask), self.mapper.classes
            reading.pixels = pixels_per_class(labels, len(classes)).tolist()
            if self.domain.ground in classes:
                lowest = labels[3 * len(labels) // 4 :]
                reading.ground_share = float(np.mean(lowest == classes.index(self.domain.ground)))


def _has_content(path: str) -> bool:
    """An empty file has been named by its listing."""
    return Path(path).is_file() and Path(path).stat().st_size > 0
