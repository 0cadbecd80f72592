"""How many pixels of each class the labels hold."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from uda_seg.data.cache import kept_array
from uda_seg.data.classes import Pixels
from uda_seg.data.domain import Domain
from uda_seg.data.fingerprint import label_identity
from uda_seg.data.formats.annotations import estimate_areas
from uda_seg.data.formats.images import upright_size
from uda_seg.data.label_map import LabelMap
from uda_seg.data.listing import Sample
from uda_seg.files import digest, stamp

Counts = NDArray[np.int64]
MOST_DRAWN = 2000


def pixels_per_class(labels: Pixels, classes: int) -> Counts:
    return np.array(Image.fromarray(labels).histogram()[:classes], np.int64)


def count_classes(domain: Domain, samples: list[Sample], mapper: LabelMap, classes: int) -> Counts:
    """(images, C): each mask's pixels per class at its native size. Kept in the user's cache.

    The shapes of a large folder are measured and not drawn, which would take many minutes.
    """
    if len(samples) > MOST_DRAWN and samples[0].annotation:
        return _estimated(samples, mapper, classes)

    def count(sample: Sample) -> Counts:
        return pixels_per_class(mapper(domain.read_mask(sample)), classes)

    def state(sample: Sample) -> str:
        files = [sample.label, sample.image] if sample.annotation else [sample.label]  # shapes take the image's size
        return digest([(file, stamp(Path(str(file)))) for file in files], label_identity(sample))

    settings = list(map(state, samples)), mapper, domain.mask_settings, classes
    return kept_array(
        "class_counts", settings, lambda: np.stack(list(domain.read_each(count, samples, "Counting classes")))
    )


def _estimated(samples: list[Sample], mapper: LabelMap, classes: int) -> Counts:
    legend = samples[0].legend
    by_number = mapper.named_classes(legend, is_drawn=True)
    indices = {name: index for number, name in legend if (index := by_number.get(number, classes)) < classes}
    counts = np.zeros((len(samples), classes), np.int64)
    for row, sample in zip(counts, samples, strict=True):
        assert sample.annotation
        size = sample.annotation.size or upright_size(Path(sample.image))
        for name, area in estimate_areas(sample.annotation, size).items():
            if name in indices:
                row[indices[name]] += area
    return counts
