"""The one list of checks on data. `check` runs it on every file, and `train` on a sample."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mean

from uda_seg.data.duplicates import likely_copies, same_pixels
from uda_seg.data.formats.annotations import BACKGROUND
from uda_seg.data.formats.images import read_channels, read_header
from uda_seg.data.formats.intensity import scales_8_bits
from uda_seg.data.formats.video import is_video
from uda_seg.data.label_map import is_name
from uda_seg.data.listing import Sample, names_in
from uda_seg.data.lookalikes import undeclared_masks
from uda_seg.data.survey import Survey
from uda_seg.errors import UserError, abridge, suggest
from uda_seg.ops.losses import IGNORE

Check = Callable[[Survey], Iterator[str]]
MASKS_TRIED = 8
LEAST_GROUND_SHARE = 0.1


def broken_files(survey: Survey) -> Iterator[str]:
    yield from (fault for listing in survey.listings for fault in listing.faults)
    yield from (fault for reading in survey.readings for fault in reading.faults)


def masks_as_images(survey: Survey) -> Iterator[str]:
    if survey.role != "target" or survey.domain.reader_version == 1:
        return
    seen = {reading.sample.image: reading.look for reading in survey.readings if reading.look}
    for listing in survey.listings:
        if masks := undeclared_masks(listing, seen, survey.most):
            yield (
                f"target.images holds what look like masks: {abridge(masks, 3)}. Training must not see them. "
                "Name their folder as target.val_labels, or leave them out with "
                "target.label_suffix=_mask, target.exclude or the like."
            )


def unknown_names(survey: Survey) -> Iterator[str]:
    """A target may have the source's map, whose names its own labels need not use."""
    if survey.role == "validation" or not survey.mapper or not survey.samples:
        return
    names = names_in(survey.samples)
    for value in filter(is_name, survey.mapper.indices):
        if not names:
            yield f"{survey.role}.label_map lists '{value}', but masks hold numbers and colours. List those."
        elif value not in (*names, BACKGROUND):
            yield f"{survey.role}.label_map lists '{value}', which no label is named. {suggest(str(value), names)}"


def idle_keys(survey: Survey) -> Iterator[str]:
    """Keys that only the files show to have no effect."""
    domain, samples, role = survey.domain, survey.samples, survey.role
    if role not in ("source", "target") or not samples:  # the others may have taken theirs from these
        return
    if all(sample.annotation for sample in samples):
        for key in ("label_channel", "palette"):
            if getattr(domain, key) is not None:
                yield f"{role}.{key} has no effect, as its labels are shapes and not masks. Leave it out."
    paths = [Path(path) for path in dict.fromkeys(sample.image for sample in samples)]
    with suppress(UserError):  # a broken file has its own fault
        is_wide = isinstance(domain.intensity, tuple) and not scales_8_bits(domain.intensity)
        if is_wide and not domain.val_images and not any(read_header(path).is_deep for path in paths):
            yield f"{role}.intensity is for deeper files: {paths[0]} and the others have 8 bits. Leave it out."
        if domain.bands and not any(is_video(path) or read_channels(path)[0].ndim == 3 for path in paths):
            yield f"{role}.bands has no effect, as {paths[0]} and the others have one band. Leave it out."


def all_ignored(survey: Survey) -> Iterator[str]:
    mapped = [reading for reading in survey.readings if len(reading.pixels)]
    if mapped and not survey.shares:
        yield f"Every pixel of {mapped[0].sample.label} and the labels beside it is ignored. Correct label_map."


def only_0_and_255(survey: Survey) -> Iterator[str]:
    """A few labelled images may be painted in part, and with one class of several."""
    mapper = survey.mapper
    if not mapper or mapper.lenient or not mapper.by_index or (survey.role == "labelled" and len(mapper.classes) > 2):
        return
    paths = {entry.number: reading.sample.label for reading in reversed(survey.readings) for entry in reading.entries}
    if IGNORE in paths and paths.keys() <= {0, IGNORE}:
        yield (
            f"{paths[IGNORE]} and the masks beside it hold only 0 and 255, and 255 would be ignored, which "
            "leaves one class. Name both values, as in label_map={background:0,object:255}."
        )


def one_class(survey: Survey) -> Iterator[str]:
    if survey.role != "source" or not survey.mapper or survey.domain.reader_version == 1 or any(only_0_and_255(survey)):
        return
    shown = [name for name, share in zip(survey.mapper.classes, survey.shares, strict=False) if share]
    if len(shown) == 1:
        yield (
            f"{survey.samples[0].label} and the source's other labels show only the class '{shown[0]}', "
            "so there is nothing to tell apart. Correct label_map, or add images of the other classes."
        )


def inconsistent_colours(survey: Survey) -> Iterator[str]:
    mapper = survey.mapper
    if not mapper or mapper.lenient or mapper.palette == "index":
        return
    first_seen: dict[int, tuple[str, str | None]] = {}
    for reading in survey.readings:
        for entry in reading.entries:
            if entry.number is None or entry.hex is None or entry.hex in mapper.indices or entry.grey is not None:
                continue
            colour, other = first_seen.setdefault(entry.number, (entry.hex, reading.sample.label))
            if colour != entry.hex:
                yield (
                    f"The id {entry.number} is {colour} in {other} but {entry.hex} in {reading.sample.label}, so ids "
                    "may not be what these masks mean. List their colours in label_map, or confirm the ids with "
                    "palette=index (palette files) or label_channel= (colour files)."
                )
                return


def other_numbering(survey: Survey) -> Iterator[str]:
    """Where two versions of a data set number their classes differently, the wrong map loses the ground."""
    shares = [reading.ground_share for reading in survey.readings if reading.ground_share is not None]
    if shares and mean(shares) < LEAST_GROUND_SHARE and survey.domain.reader_version > 1:
        yield (
            f"With the label_map of {survey.domain.name}, '{survey.domain.ground}' covers only {mean(shares):.0%} of "
            f"the lowest quarter of {survey.samples[0].label} and the masks beside it, so these number their "
            f"classes in another way. (If the camera does not face the ground, set ground=null.)\n{survey.domain.help}"
        )


FILE_CHECKS: list[Check] = [broken_files, masks_as_images, unknown_names, idle_keys]
# These judge the masks together. A few masks can raise a doubt, but only all of them can confirm it.
SET_CHECKS: list[Check] = [all_ignored, only_0_and_255, one_class, inconsistent_colours, other_numbering]


def faults_of(survey: Survey) -> list[str]:
    while True:
        faults = [fault for check in FILE_CHECKS for fault in check(survey)]
        doubts = [fault for check in SET_CHECKS for fault in check(survey)]
        if survey.most is None or survey.is_whole:
            return list(dict.fromkeys(faults + doubts))
        if faults or not doubts:
            return list(dict.fromkeys(faults))
        survey = replace(survey, most=survey.most * MASKS_TRIED)


def leaks(source: Survey, validation: Survey) -> list[str]:
    """The source's images that are scored as the target's. Of a sample, only the likely copies are decoded."""
    if source.domain.oracle or source.domain.reader_version == 1:
        return []
    if source.most is None:
        copies = shared_images(source, validation)
    else:
        trained, scored = likely_copies(source.samples, validation.samples, source.most)
        copies = same_pixels(source.domain, trained, validation.domain, scored)
    return [
        f"{trained.where} is trained on with its label, and is also scored as {scored.where}. "
        "Remove it from one of the two, or set source.oracle=true if that is meant."
        for trained, scored in copies
    ]


def shared_images(first: Survey, second: Survey) -> list[tuple[Sample, Sample]]:
    """The pairs of decoded images that have the same pixels."""
    others = {reading.digest: reading.sample for reading in second.readings if reading.digest}
    return [(reading.sample, others[reading.digest]) for reading in first.readings if reading.digest in others]
