"""A domain: where its files are, how their names pair, what their values mean, and its working size."""

import fnmatch
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from uda_seg.data.classes import Pixels, checked_classes
from uda_seg.data.formats.images import (
    RESAMPLING,
    Size,
    WorkingSize,
    checked_size,
    find_intensity,
    read_image,
    upright_size,
    working_size,
)
from uda_seg.data.formats.intensity import FIRST_BANDS, FULL, Bands, Intensity, checked_bands, checked_intensity
from uda_seg.data.formats.masks import Mask, read_mask
from uda_seg.data.label_map import IGNORED_NAME, LabelMap, Spec
from uda_seg.data.listing import File, Listing, Sample, empty_files, find_images, pair, spread, with_suffix
from uda_seg.errors import UserError, abridge, require_choice, require_range
from uda_seg.files import digest
from uda_seg.keys import Free

Folders = str | Path | Sequence[str | Path] | None
Patterns = str | Sequence[str] | None
MOST_HELD_BACK = 50


@dataclass(kw_only=True)
class Domain:
    """One data set, built in or the user's own. docs/data.md describes each field."""

    images: Folders = None
    labels: Folders = None
    val_images: Free[Folders] = None
    val_labels: Free[Folders] = None
    image_suffix: str | None = None
    label_suffix: str | None = None
    include: Patterns = None
    val_include: Free[Patterns] = None
    exclude: Free[Patterns] = None
    known_bad: Patterns = None
    hold_back: float = 0.0
    label_map: Spec | None = None
    label_channel: int | None = None
    palette: str | None = None
    ignore_unlisted: bool = False
    intensity: Intensity = None
    bands: Bands = None
    size: WorkingSize = None
    resample: str = "bicubic"
    margins: Sequence[float] = (0, 0, 0, 0)
    means: Mapping[str, Sequence[str]] | None = None
    name: Free[str] = "folders"
    help: Free[str] = ""
    reader_version: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        self.size = checked_size("size", self.size)
        self.intensity = checked_intensity("intensity", self.intensity)
        self.bands = checked_bands("bands", self.bands)
        require_choice("resample", self.resample, RESAMPLING)
        require_range("hold_back", self.hold_back, 0, 0.5)
        if self.palette is not None:
            require_choice("palette", self.palette, ["index", "colour"])
        if self.label_channel not in (None, 0, 1, 2, 3):
            raise UserError(f"label_channel={self.label_channel} is out of range. Give 0 to 3, for R, G, B or alpha.")
        if not isinstance(self.label_map, Mapping | None):
            raise UserError(f"label_map={self.label_map} is not a map. Write it as {{background:0,crack:255}}.")
        if np.shape(self.margins) != (4,):
            raise UserError(f"margins={self.margins} needs four shares of the image: [top,bottom,left,right].")

    def classes(self, named: Sequence[str] | None = None) -> tuple[str, ...]:
        """Those that are `named`, or else those of the map."""
        if named:
            return checked_classes(named)
        if self.label_map is None:
            raise UserError(
                'The classes are not named. Pass "source.label_map={background:0,crack:255}", or '
                "classes=[background,crack] if the masks hold indices. `uda-seg check` proposes a map."
            )
        return checked_classes([name for name in self.label_map if name != IGNORED_NAME])

    def with_labels_like(self, other: "Domain") -> "Domain":
        """This domain, which reads masks as the other does if it has no map of its own."""
        if self.label_map is not None or other.ignore_unlisted:
            return self
        return replace(self, label_map=other.label_map, palette=self.palette or other.palette)

    def mapper(self, classes: Sequence[str]) -> LabelMap:
        return LabelMap.parse(self.label_map, classes, self.ignore_unlisted, self.palette)

    def list_labelled(self, role: str = "source") -> list[Listing]:
        """The training images with their masks: one listing for each folder."""
        return self._list(f"{role}.", self.images, self.labels, self.include, labelled=True)

    def list_unlabelled(self, role: str = "target") -> list[Listing]:
        """The training images alone. No folder of masks is opened."""
        return self._list(f"{role}.", self.images, None, self.include, labelled=False)

    def list_training(self, role: str) -> list[Listing]:
        """What is trained on when this domain is the `source` or the `target`."""
        return self.list_labelled() if role == "source" else self.list_unlabelled()

    def list_validation(self, role: str = "target") -> list[Listing]:
        """The images to score on, with their masks; nothing if there are no such masks."""
        if self.val_labels is None:
            if self.val_images and not self.ignore_unlisted:
                raise UserError(f"{role}.val_images has no labels to score on. Pass {role}.val_labels too.")
            return []
        images = self.val_images or self.images
        listings = self._list(f"{role}.val_", images, self.val_labels, self.val_include, labelled=True)
        if self.val_images is None and self.ignore_unlisted and not any(part.samples for part in listings):
            return []  # a built-in domain that is scored on its training images, whose labels are optional
        return listings

    def split(self, samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
        """The samples to train on, and those held back to score on. The choice depends on names alone."""
        count = min(
            MOST_HELD_BACK,
            round(self.hold_back * len(samples)) or int(self.hold_back > 0 and len(samples) > 4),
        )
        held = set(sorted(samples, key=lambda sample: digest(sample.name))[:count]) if count else set()
        return [sample for sample in samples if sample not in held], sorted(held)

    def excludes(self, name: str) -> bool:
        """Whether `exclude` names a sample, which need not exist any more."""
        folders = [self.images] if isinstance(self.images, str | Path) else self.images or []
        return any(_matcher(self.exclude)(File(name, str(Path(folder, name)), 0)) for folder in folders)

    @cached_property
    def used_intensity(self) -> Intensity:
        """The range that is given, or else the one that the images show. None for 8-bit images."""
        if self.intensity or self.reader_version == 1:
            return self.intensity or FULL
        for list_files in (self.list_unlabelled, self.list_validation):
            with suppress(UserError):
                paths = dict.fromkeys(sample.image for part in list_files() for sample in part.samples)
                if found := find_intensity([Path(path) for path in spread(list(paths), 64)], self.bands):
                    return found
        return None

    @property
    def used_bands(self) -> Bands:
        return self.bands or (FIRST_BANDS if self.reader_version == 1 else None)

    def measure(self, role: str, most: int = 15) -> tuple[int, list[Size]]:
        """The number of training images, and the native sizes of a few. Faults are left to the checks."""
        samples = []
        with suppress(UserError):
            samples = [sample for part in self.list_training(role) for sample in part.samples]
        return len(samples), self.native_sizes(spread(samples, most))

    def native_sizes(self, samples: list[Sample]) -> list[Size]:
        """Those of the samples that can be read."""
        sizes = []
        for sample in samples:
            with suppress(UserError):
                sizes.append(upright_size(Path(sample.image), sample.frame or 0))
        return sizes

    def read_image(self, sample: Sample) -> Pixels:
        """RGB pixels (H, W, 3) at the working size."""
        return self._read(sample, self.size)

    def read_native(self, sample: Sample) -> Pixels:
        """RGB pixels (H, W, 3) at the image's own size."""
        return self._read(sample, None)

    def _read(self, sample: Sample, size: WorkingSize) -> Pixels:
        return read_image(
            Path(sample.image),
            size,
            self.resample,
            intensity=self.used_intensity,
            bands=self.used_bands,
            frame=sample.frame or 0,
        )

    def read_mask(self, sample: Sample) -> Mask:
        mask, (height, width) = (
            read_mask(Path(str(sample.label)), self.label_channel),
            upright_size(Path(sample.image)),
        )
        if mask.codes.shape != (height, width):
            turned = " One of them may lack the other's EXIF rotation." * (mask.codes.shape == (width, height))
            raise UserError(
                f"{mask.path} is {mask.codes.shape[1]}×{mask.codes.shape[0]} but its image {sample.image} is "
                f"{width}×{height}.{turned} Save them at one size, or list the image under exclude."
            )
        return mask

    def read_labels(self, sample: Sample, mapper: LabelMap) -> Pixels:
        """Class indices at the working size."""
        labels = Image.fromarray(mapper(self.read_mask(sample)))
        height, width = working_size((labels.height, labels.width), self.size)
        return np.array(labels.resize((width, height), Image.Resampling.NEAREST))

    def _list(self, key: str, images: Folders, labels: Folders, include: Patterns, labelled: bool) -> list[Listing]:
        image_folders = self._folders(f"{key}images", images)
        if not labelled:
            return [self._list_folder(folder, None, include) for folder in image_folders]
        label_folders = self._folders(f"{key}labels", labels)
        if len(image_folders) != len(label_folders):
            raise UserError(f"{key}images and {key}labels must list equally many folders, in the same order.")
        return [self._list_folder(*folders, include) for folders in zip(image_folders, label_folders, strict=True)]

    def _folders(self, key: str, given: Folders) -> list[Path]:
        if not given:
            raise UserError(f"{key} is not set. Pass {key}=FOLDER, or choose an experiment= (see --help).")
        folders = [Path(given)] if isinstance(given, str | Path) else [Path(folder) for folder in given]
        for folder in folders:
            if not folder.is_dir():
                fix = f"Point data_root at the folder that holds this data set.\n{self.help}"
                raise UserError(f"{folder} is not a folder ({key}). {fix if self.help else 'Correct the path.'}")
        return folders

    def _list_folder(self, folder: Path, label_folder: Path | None, include: Patterns) -> Listing:
        images = with_suffix(find_images(folder, skip=label_folder), self.image_suffix)
        masks = with_suffix(find_images(label_folder, skip=folder), self.label_suffix) if label_folder else []
        if label_folder and label_folder.samefile(folder):
            images = sorted(set(images) - set(masks))
            if not self.label_suffix:
                raise UserError(
                    f"{folder} holds both images and masks. Tell them apart with label_suffix=_mask or the like."
                )
        wanted = list(filter(_matcher(include), images)) if include else images
        is_bad = _matcher([*_as_list(self.exclude), *_as_list(self.known_bad)])
        kept = [file for file in wanted if not is_bad(file)]
        if not kept:
            named = f" named *{self.image_suffix}.*" if self.image_suffix else ""
            raise UserError(f"{folder} holds no images{named} to use. Check the path and filters. {self.help}")
        if label_folder:
            listing = pair(kept, masks, self.image_suffix, self.label_suffix, label_folder)
        else:
            listing = Listing([Sample(file.name, file.path) for file in kept])
        listing.faults += empty_files(kept)
        listing.excluded, listing.files = len(wanted) - len(kept), [*kept, *masks]
        return listing


def upgraded_domain(section: dict[str, Any]) -> dict[str, Any]:
    """The section of a format-1 run, with what makes it read its files as it did then."""
    return section | {"reader_version": 1}


def samples_of(listings: list[Listing]) -> list[Sample]:
    """All samples, if nothing is wrong with them."""
    if faults := [fault for listing in listings for fault in listing.faults]:
        raise UserError(abridge(faults, 5, "\n"))
    return [sample for listing in listings for sample in listing.samples]


def _as_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _matcher(patterns: Patterns) -> Callable[[File], bool]:
    """Matches a file's name or relative path, with or without its extension, to the letter or as a glob.

    A single pattern that begins with `!` matches all other files.
    """
    if isinstance(patterns, str) and patterns.startswith("!"):
        unwanted = _matcher(patterns[1:])
        return lambda file: not unwanted(file)
    literals = set(_as_list(patterns))
    match = re.compile("|".join(map(fnmatch.translate, literals))).match

    def matches(file: File) -> bool:
        base = file.name.rpartition("/")[2]
        names = {file.name, file.stem, base, base.rpartition(".")[0]}
        return file.path in literals or not names.isdisjoint(literals) or any(map(match, names))

    return matches if literals else lambda file: False
