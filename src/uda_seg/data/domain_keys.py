"""The keys of a domain. docs/data.md describes each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from uda_seg.data.formats.images import RESAMPLING, WorkingSize, checked_size
from uda_seg.data.formats.intensity import Bands, Intensity, checked_bands, checked_intensity
from uda_seg.data.label_map import Spec
from uda_seg.data.listing import Patterns
from uda_seg.data.pairing import Affixes
from uda_seg.errors import UserError, require_choice, require_range
from uda_seg.keys import KEPT, ActsIf, Free, Supplied

Folders = str | Path | Sequence[str | Path] | None

# Only a source has `labels`. A domain without images is refused for that, and not for these.
IF_SOURCE = ActsIf(lambda domain, _: domain.labels or not domain.images, "Only a source with labels has this key.")
IF_TARGET = ActsIf(lambda domain, _: not domain.labels, "Only a target has this key.")
IF_SCORED = ActsIf(lambda domain, _: domain.val_labels, "Set val_labels too.")
IF_LABELLED = ActsIf(
    lambda domain, _: domain.labels or domain.val_labels or not domain.images,
    "It says how labels are read, and this domain has none.",
)
IF_PSEUDO_LABELLED = ActsIf(lambda _, run: run.self_trains, "Only a teacher's pseudo-labels leave out the margins.")
IF_RESIZED = ActsIf(lambda domain, _: domain.size, "Images keep their native size; set size too.")


@dataclass(kw_only=True)
class DomainKeys:
    # Where the files are
    images: Folders = None
    labels: Folders = None
    val_images: Annotated[Free[Folders], IF_TARGET] = None
    val_labels: Annotated[Free[Folders], IF_TARGET] = None
    image_prefix: str | None = None
    image_suffix: str | None = None
    label_prefix: str | None = None
    label_suffix: str | None = None
    include: Patterns = None
    val_include: Annotated[Free[Patterns], IF_TARGET, IF_SCORED] = None
    exclude: Free[Patterns] = None
    known_bad: Patterns = None
    hold_back: float = 0.0

    # What the labels mean
    label_map: Annotated[Spec | None, IF_LABELLED] = None
    label_channel: Annotated[int | None, IF_LABELLED] = None
    palette: Annotated[Literal["index", "colour"] | None, IF_LABELLED] = None
    mask_orientation: Annotated[Literal["upright", "stored"] | None, IF_LABELLED] = None
    ignore_unlisted: Annotated[bool, IF_LABELLED] = False
    means: Annotated[Mapping[str, Sequence[str]] | None, IF_SOURCE] = None

    # How the images are read
    intensity: Annotated[Intensity, KEPT] = None
    bands: Bands = None
    size: WorkingSize = None
    resample: Annotated[str, IF_RESIZED] = "bicubic"
    margins: Annotated[Sequence[float], IF_TARGET, IF_PSEUDO_LABELLED] = (0, 0, 0, 0)

    # What the checks know of it
    name: Free[str] = "folders"
    help: Free[str] = ""
    expected_images: Free[int | None] = None
    expected_val_images: Free[int | None] = None
    ground: Free[str | None] = None
    oracle: Annotated[Free[bool], IF_SOURCE] = False

    reader_version: Annotated[Literal[1, 2], KEPT] = 2  # 1 reads files as the runs of format 1 did
    other_labels: Supplied[Sequence[str | Path]] = ()  # folders of masks that belong to the run's other domains

    def __post_init__(self) -> None:
        self.size = checked_size("size", self.size)
        self.intensity = checked_intensity("intensity", self.intensity)
        self.bands = checked_bands("bands", self.bands)
        require_choice("resample", self.resample, RESAMPLING)
        require_range("hold_back", self.hold_back, 0, 0.5)
        if self.palette is not None:
            require_choice("palette", self.palette, ["index", "colour"])
        if self.mask_orientation is not None:
            require_choice("mask_orientation", self.mask_orientation, ["upright", "stored"])
        if self.label_channel not in (None, 0, 1, 2, 3):
            raise UserError(f"label_channel={self.label_channel} is out of range. Give 0 to 3, for R, G, B or alpha.")
        if not isinstance(self.label_map, Mapping | None):
            raise UserError(f"label_map={self.label_map} is not a map. Write it as {{background:0,crack:255}}.")
        if np.shape(self.margins) != (4,):
            raise UserError(f"margins={self.margins} needs four shares of the image: [top,bottom,left,right].")

    @property
    def image_affixes(self) -> Affixes:
        return Affixes(self.image_prefix, self.image_suffix)

    @property
    def label_affixes(self) -> Affixes:
        return Affixes(self.label_prefix, self.label_suffix)

    @property
    def label_paths(self) -> list[Path]:
        """Every place that is known to hold labels."""
        return [*as_paths(self.labels), *as_paths(self.val_labels), *as_paths(self.other_labels)]


def as_paths(given: Folders) -> list[Path]:
    return [Path(each).expanduser() for each in ([given] if isinstance(given, str | Path) else given or ()) if each]
