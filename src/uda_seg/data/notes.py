"""What there is to say about data that is not a fault: how it was understood, and what was left out."""

from collections import Counter

from uda_seg.data.domain import Domain
from uda_seg.data.listing import Listing, counted
from uda_seg.errors import abridge

FAR_FEWER = 0.95


def notes_on(role: str, domain: Domain, listings: list[Listing]) -> list[str]:
    """The `role` is `source`, `labelled`, `target` or `validation`."""
    notes = [note for listing in listings for note in listing.notes]
    if role != "validation" and listings and isinstance(found := domain.used_intensity, tuple):
        low, high = found
        notes.append(f"Values from {low} to {high} become 0 to 255 ({role}.intensity=[{low},{high}]).")
    expected = domain.expected_val_images if role == "validation" else domain.expected_images
    count = sum(len(listing.samples) + listing.excluded for listing in listings)
    if expected and listings and count < FAR_FEWER * expected:
        notes.append(f"{domain.name} has {expected:,} such images, and only {count:,} are here. Is it all unpacked?")
    if unused := [label for listing in listings for label in listing.unused_labels]:
        notes.append(f"No image was found for {counted(len(unused), 'label')}: {abridge(unused, 3)}.")
    if passed_over := Counter(file.extension or "other" for listing in listings for file in listing.passed_over):
        kinds = [f"{number:,} {extension}" for extension, number in passed_over.most_common()]
        notes.append(f"Passed over {counted(passed_over.total(), 'file')}: {abridge(kinds, 6)}.")
    return [f"{role.capitalize()}: {note}" for note in notes]
