"""Reading every file of a pair of domains, to list all that is wrong at once."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from uda_seg.data.domain import Domain
from uda_seg.data.formats.images import Size, read_image
from uda_seg.data.formats.masks import Entry, read_mask
from uda_seg.data.label_map import LabelMap, ambiguities
from uda_seg.data.listing import Listing, Sample
from uda_seg.data.parallel import read_ahead
from uda_seg.data.sampling import pixels_per_class
from uda_seg.errors import UserError

MOST_PROPOSED = 255


@dataclass
class Reading:
    """What one sample's files hold."""

    sample: Sample
    size: Size | None = None
    fingerprint: bytes | None = None
    entries: Sequence[Entry] = ()
    pixels: Sequence[int] = ()
    faults: list[str] = field(default_factory=list)


@dataclass
class Survey:
    """One part of the data: the source, the target, or the validation images."""

    domain: Domain
    readings: list[Reading] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    excluded: int = 0

    @property
    def sound(self) -> list[Sample]:
        return [reading.sample for reading in self.readings if not reading.faults]

    @property
    def sizes(self) -> Counter[Size]:
        return Counter(reading.size for reading in self.readings if reading.size)

    @property
    def shares(self) -> list[float]:
        """Each class's percentage of the labelled pixels; nothing if there are none."""
        totals = np.sum([reading.pixels for reading in self.readings if len(reading.pixels)], axis=0)
        return (100 * totals / totals.sum()).tolist() if totals.any() else []

    @property
    def proposed_map(self) -> str | None:
        """A label_map with a class for each value that the masks hold, as a shell would take it."""
        entries = {entry for reading in self.readings for entry in reading.entries}
        numbers = {entry.number for entry in entries}
        coloured = {entry for entry in entries if entry.hex and entry.grey is None}
        by_colour = None in numbers or len({entry.number for entry in coloured}) < len(coloured)
        colours = sorted({f"'{entry.hex}'" for entry in entries if entry.hex})
        values = colours if by_colour else [str(number) for number in sorted(numbers, key=lambda number: number or 0)]
        named = [f"class_{index}:{value}" for index, value in enumerate(values)]
        return "{" + ",".join(named) + "}" if 0 < len(named) <= MOST_PROPOSED else None


@dataclass
class Findings:
    classes: Sequence[str]
    surveys: dict[str, Survey]
    own_faults: list[str]

    @property
    def faults(self) -> list[str]:
        return list(
            dict.fromkeys([*self.own_faults, *(fault for part in self.surveys.values() for fault in part.faults)])
        )

    def also_validated(self, part: str) -> list[tuple[str, str]]:
        """The pairs of a training image and a validation image that have the same pixels."""
        scored = {reading.fingerprint: reading.sample.image for reading in self.surveys["validation"].readings}
        readings = self.surveys[part].readings
        return [
            (each.sample.image, scored[each.fingerprint])
            for each in readings
            if each.size and each.fingerprint in scored
        ]


def check_data(source: Domain, target: Domain, classes: Sequence[str] | None = None) -> Findings:
    """Decodes every image and mask that training and scoring would read."""
    target, faults = target.with_labels_like(source), []
    try:
        classes = source.classes(classes)
    except UserError as error:
        classes, faults = (), [str(error)]
    surveys = {
        "source": _survey(source, source.list_labelled, classes),
        "target": _survey(target, target.list_unlabelled, ()),
        "validation": _survey(target, target.list_validation, classes),
    }
    findings = Findings(classes, surveys, faults)
    faults += [
        f"{trained} is trained on with its label, and is also scored as {scored}. Remove it from one of the two."
        for trained, scored in findings.also_validated("source")
    ]
    return findings


def _survey(domain: Domain, list_files: Callable[[], list[Listing]], classes: Sequence[str]) -> Survey:
    survey, listings, mapper = Survey(domain), [], None
    try:
        listings = list_files()
        mapper = domain.mapper(classes) if classes else None
    except UserError as error:
        survey.faults.append(str(error))
    samples = [sample for listing in listings for sample in listing.samples]
    survey.readings = list(read_ahead(partial(_read, domain, mapper, len(classes)), samples, "Checking"))
    survey.faults += [fault for listing in listings for fault in listing.faults]
    survey.faults += [fault for reading in survey.readings for fault in reading.faults if fault]
    survey.excluded = sum(listing.excluded for listing in listings)
    if mapper:
        survey.faults += ambiguities(((str(each.sample.label), each.entries) for each in survey.readings), mapper)
    return survey


def _read(domain: Domain, mapper: LabelMap | None, classes: int, sample: Sample) -> Reading:
    reading = Reading(sample)
    for path, read in (
        (sample.image, _read_image),
        (sample.label, partial(_read_mask, domain, mapper, classes)),
    ):
        try:
            if path and Path(path).is_file() and Path(path).stat().st_size:
                read(reading)
            elif path:
                reading.faults.append("")  # the listing has named it as empty
        except UserError as error:
            reading.faults.append(str(error))
    return reading


def _read_image(reading: Reading) -> None:
    pixels = read_image(Path(reading.sample.image))
    reading.size, reading.fingerprint = (
        (pixels.shape[0], pixels.shape[1]),
        hashlib.sha256(pixels.data).digest(),
    )


def _read_mask(domain: Domain, mapper: LabelMap | None, classes: int, reading: Reading) -> None:
    mask = (
        domain.read_mask(reading.sample)
        if reading.size
        else read_mask(Path(str(reading.sample.label)), domain.label_channel)
    )
    reading.entries = list(mask.entries.values())[: MOST_PROPOSED + 1]
    if mapper:
        reading.pixels = pixels_per_class(mapper(mask), classes).tolist()
