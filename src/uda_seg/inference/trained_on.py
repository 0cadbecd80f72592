"""Telling which images a model was trained on with their labels, so that they are not taken for unseen ones."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from uda_seg.data.domain import Domain
from uda_seg.data.duplicates import likely_copies, same_pixels
from uda_seg.data.fingerprint import image_part, image_prints
from uda_seg.data.listing import Sample, counted, samples_of
from uda_seg.errors import UserError, abridge


@dataclass(frozen=True)
class LabelledData:
    """What one run had labels for. Its record holds wherever the files have gone; its folders tell copies too."""

    prints: Collection[str]  # the fingerprints of its source and its labelled images
    source: Domain
    labelled: Domain | None

    def among(self, domain: Domain, samples: Sequence[Sample]) -> set[int]:
        """The positions of the samples that the run saw, byte for byte or pixel for pixel."""
        recorded = set(map(image_part, self.prints))
        found = {index for index, each in enumerate(image_prints(samples)) if each in recorded}
        copies = []
        with suppress(UserError, OSError):  # a checkpoint stands alone, so the folders may be gone
            parts = self.source.split([listing.samples for listing in self.source.list_labelled()])
            trained, suspects = likely_copies([each for part, _ in parts for each in part], samples, len(samples))
            copies += same_pixels(self.source, trained, domain, suspects)
        if self.labelled:
            with suppress(UserError, OSError):
                few = samples_of(self.labelled.list_labelled("labelled"))
                copies += same_pixels(self.labelled, few, domain, samples)
        copied = {id(copy) for _, copy in copies}
        return found | {index for index, sample in enumerate(samples) if id(sample) in copied}


@dataclass(frozen=True)
class Unseen:
    """The images to score. Those that were trained on are left out, unless there are no others."""

    samples: list[Sample]
    trained_on: list[str]
    are_left_out: bool

    @classmethod
    def of(cls, runs: Sequence[LabelledData], domain: Domain, samples: Sequence[Sample]) -> Unseen:
        seen = set[int]().union(*(run.among(domain, samples) for run in runs))
        others = [sample for index, sample in enumerate(samples) if index not in seen]
        return cls(others or list(samples), [samples[index].name for index in sorted(seen)], bool(others))

    @property
    def notes(self) -> list[str]:
        if not self.are_left_out:
            return ["All of these images were trained on with their labels, so this says nothing of new images."]
        count = counted(len(self.trained_on), "image")
        return [f"Left out, as trained on with labels: {count} ({abridge(self.trained_on)})."] * bool(self.trained_on)

    def plain(self) -> dict[str, list[str]]:
        return {"left_out" if self.are_left_out else "trained_on": self.trained_on}
