"""A domain: where its files are, how their names pair, what their values mean, and its working size."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from uda_seg.data import image_folder, label_folder, orientation
from uda_seg.data.classes import Pixels, checked_classes
from uda_seg.data.domain_keys import DomainKeys, Folders, as_paths
from uda_seg.data.formats.annotations import draw_mask
from uda_seg.data.formats.arrays import Size, Values, turned_upright
from uda_seg.data.formats.images import (
    WorkingSize,
    find_intensity,
    read_header,
    read_image,
    read_values,
    upright_size,
    working_size,
)
from uda_seg.data.formats.intensity import FIRST_BANDS, FULL, Bands, Intensity
from uda_seg.data.formats.masks import Mask, read_mask
from uda_seg.data.label_map import LabelMap, class_names, is_by_name
from uda_seg.data.listing import File, Listing, Patterns, Sample, matcher, names_in, parted, require_sound, spread
from uda_seg.data.listing import samples_of as samples_of
from uda_seg.data.parallel import read_ahead, threads_for
from uda_seg.errors import UserError
from uda_seg.files import digest

MOST_HELD_BACK = 50


@dataclass(kw_only=True)
class Domain(DomainKeys):
    """One data set, built in or the user's own. docs/data.md describes each field."""

    def classes(self, named: Sequence[str] | None = None) -> tuple[str, ...]:
        """Those that are `named`, or else those of the map and of the annotations."""
        if named:
            return checked_classes(named)
        names: list[str] = []
        if self.labels and (self.label_map is None or is_by_name(self.label_map)):
            listings = self.list_labelled()
            names = names_in([sample for listing in listings for sample in listing.samples])
            if not any(listing.samples for listing in listings) or 0 < len(names) < 2:
                require_sound([fault for listing in listings for fault in listing.faults][:1])  # which says why
        if self.label_map is None and not names:
            raise UserError(
                'The classes are not named. Pass "source.label_map={background:0,crack:255}", or '
                "classes=[background,crack] if the masks hold indices. `uda-seg check` proposes a map."
            )
        return checked_classes(class_names(self.label_map or {}, names))

    def with_labels_like(self, other: Domain) -> Self:
        """This domain, which reads masks as the other does if it has no map of its own."""
        own = self.without_labels_of(other)
        if self.label_map is not None or other.ignore_unlisted:
            return own
        return replace(own, label_map=other.label_map, palette=self.palette or other.palette)

    def without_labels_of(self, other: Domain) -> Self:
        """This domain, which never takes the other's masks for images."""
        return replace(self, other_labels=(*self.other_labels, *as_paths(other.labels)))

    def with_pixels_like(self, other: Domain) -> Self:
        """This domain, whose images are of the other's sensor unless its own keys say otherwise."""
        return replace(self, intensity=self.intensity or other.used_intensity, bands=self.bands or other.bands)

    def mapper(self, classes: Sequence[str]) -> LabelMap:
        return LabelMap.parse(self.label_map, classes, self.ignore_unlisted, self.palette)

    # Listing

    def list_labelled(self, role: str = "source") -> list[Listing]:
        """The training images with their labels: one listing for each folder."""
        return self._list_pairs(f"{role}.", self.images, self.labels, self.include)

    def list_unlabelled(self, role: str = "target") -> list[Listing]:
        """The training images alone. No folder of masks is opened."""
        paths = self._paths(f"{role}.images", self.images)
        return [image_folder.list_unlabelled(self, path, self.include) for path in paths]

    def list_training(self, role: str) -> list[Listing]:
        """What is trained on when this domain is the `source`, the `target` or the `labelled` one."""
        return self.list_unlabelled() if role == "target" else self.list_labelled(role)

    def list_validation(self, role: str = "target") -> list[Listing]:
        """The images to score on, with their labels; nothing if there are no such labels."""
        if self.val_labels is None:
            if self.val_images and not self.ignore_unlisted:
                raise UserError(f"{role}.val_images has no labels to score on. Pass {role}.val_labels too.")
            return []
        images = self.val_images or self.images
        try:
            listings = self._list_pairs(f"{role}.val_", images, self.val_labels, self.val_include)
        except label_folder.NoLabels:
            if self.val_images is None and self.ignore_unlisted:
                return []
            raise
        if self.val_images is None and self.ignore_unlisted and not any(part.samples for part in listings):
            return []  # a built-in domain that is scored on its training images, whose labels are optional
        return listings

    def split(self, groups: list[list[Sample]]) -> list[tuple[list[Sample], list[Sample]]]:
        """For each folder, the samples to train on and those held back. The choice depends on names alone.

        The largest folder's share is rounded up to one image, so that there is a score. The others' are
        rounded down, so that a handful of precious images are all trained on.
        """
        largest, parts = max(groups, key=len), []
        for samples in groups:
            share = self.hold_back * len(samples)
            if samples is largest or self.reader_version == 1:
                count = round(share) or int(share > 0 and len(samples) > 4)
            else:
                count = math.floor(share)
            names = sorted((sample.name for sample in samples), key=digest) if count else []
            parts.append(parted(samples, set(names[: min(count, MOST_HELD_BACK)])))
        return parts

    def excludes(self, name: str) -> bool:
        """Whether `exclude` names a sample, or the file of a frame. It need not exist any more."""
        names = {name, name.rpartition("#")[0] or name}
        places = [(each, path if path.is_file() else path / each) for path in as_paths(self.images) for each in names]
        return any(map(matcher(self.exclude), (File(each, str(path), 0) for each, path in places)))

    def measure(self, role: str, most: int = 15) -> tuple[int, list[Size]]:
        """The number of training images, and the native sizes of a few. Faults are left to the checks."""
        samples = []
        with suppress(UserError):
            samples = [sample for part in self.list_training(role) for sample in part.samples]
        return len(samples), self.native_sizes(samples, most)

    def _list_pairs(self, key: str, images: Folders, labels: Folders, include: Patterns) -> list[Listing]:
        image_paths, label_paths = self._paths(f"{key}images", images), self._paths(f"{key}labels", labels)
        if len(image_paths) != len(label_paths):
            raise UserError(f"{key}images and {key}labels must list equally many paths, in the same order.")
        pairs = zip(image_paths, label_paths, strict=True)
        return [label_folder.list_labelled(self, *paths, include) for paths in pairs]

    def _paths(self, key: str, given: Folders) -> list[Path]:
        if not (paths := as_paths(given)):
            raise UserError(f"{key} is not set. Pass {key}=FOLDER, or choose an experiment= (see --help).")
        for path in paths:
            if not path.exists():
                fix = f"Point data_root at the folder that holds this data set.\n{self.help}"
                raise UserError(f"{path} does not exist ({key}). {fix if self.help else 'Correct the path.'}")
        return paths

    # Reading images

    @cached_property
    def used_intensity(self) -> Intensity:
        """The range that is given, or else the one that the images show. None for 8-bit images."""
        if self.intensity or self.reader_version == 1:
            return self.intensity or FULL
        for list_files in (self.list_labelled if self.labels else self.list_unlabelled, self.list_validation):
            with suppress(UserError):
                paths = dict.fromkeys(sample.image for part in list_files() for sample in part.samples)
                if found := find_intensity(list(map(Path, spread(list(paths), 64))), self.bands):
                    return found
        return None

    @property
    def used_bands(self) -> Bands:
        return self.bands or (FIRST_BANDS if self.reader_version == 1 else None)

    def native_sizes(self, samples: Sequence[Sample], most: int) -> list[Size]:
        """Those of a few of the samples, as far as they can be read."""
        sizes = []
        for path, frame in {sample.image: sample.frame for sample in spread(samples, most)}.items():
            with suppress(UserError):
                sizes.append(upright_size(Path(path), frame or 0))
        return sizes

    def read_each[R](
        self, read: Callable[[Sample], R], samples: Sequence[Sample], label: str | None = None
    ) -> Iterator[R]:
        """`map`, on as many threads as images of this size leave memory for."""
        largest = max(map(math.prod, self.native_sizes(samples, 15)), default=0)
        return read_ahead(read, samples, label, threads_for(largest))

    def read_image(self, sample: Sample) -> Pixels:
        """RGB pixels (H, W, 3) at the working size."""
        return self._read(sample, self.size)

    def read_native(self, sample: Sample) -> Pixels:
        """RGB pixels (H, W, 3) at the image's own size."""
        return self._read(sample, None)

    def read_values(self, sample: Sample) -> Values:
        """The image's bands as they are stored, before they are scaled to 8 bits."""
        return read_values(Path(sample.image), sample.frame or 0, self.used_bands)

    def _read(self, sample: Sample, size: WorkingSize) -> Pixels:
        path, frame = Path(sample.image), sample.frame or 0
        return read_image(path, size, self.resample, intensity=self.used_intensity, bands=self.used_bands, frame=frame)

    # Reading labels

    def read_mask(self, sample: Sample) -> Mask:
        """The labels as their file holds them, upright and at the image's size."""
        image, turn = read_header(Path(sample.image), sample.frame or 0), self.mask_turn(sample)
        size = image.size if turn == 1 else image.stored_size
        if sample.annotation:
            _require_size(sample.annotation.where, sample.annotation.size or size, sample, size)
            mask = draw_mask(sample.annotation, sample.legend, size)
        else:
            mask = read_mask(Path(str(sample.label)), self.label_channel, sample.frame or 0, self.reader_version > 1)
            _require_size(mask.path, mask.codes.shape, sample, size)
        return replace(mask, codes=turned_upright(mask.codes, turn), legend=sample.legend)

    def read_labels(self, sample: Sample, mapper: LabelMap) -> Pixels:
        """Class indices at the working size."""
        labels = Image.fromarray(mapper(self.read_mask(sample)))
        height, width = working_size((labels.height, labels.width), self.size)
        return np.array(labels.resize((width, height), Image.Resampling.NEAREST))

    @property
    def mask_settings(self) -> object:
        """The keys that decide which values a mask file holds, for the names of cached results."""
        return self.label_channel, self.reader_version

    def mask_turn(self, sample: Sample) -> int:
        """The EXIF orientation that a mask takes from its image, which is 1 for none."""
        if self.reader_version == 1 or (turn := orientation.turn_of(sample)).orientation == 1:
            return 1
        follows = self.mask_orientation or turn.follows or self._shown_orientations.get(sample.image)
        if follows is None:
            raise orientation.unsettled(sample)
        return turn.orientation if follows == orientation.STORED else 1

    @cached_property
    def _shown_orientations(self) -> dict[str, str | None]:
        """For each labelled image, what the pairs of its folder show."""
        listings = self.list_labelled() if self.labels else []
        with suppress(UserError):
            listings += self.list_validation()
        shown: dict[str, str | None] = {}
        for listing in listings:
            shown |= dict.fromkeys((sample.image for sample in listing.samples), orientation.shown_by(listing.samples))
        return shown


def _require_size(label: object, size: Sequence[int], sample: Sample, wanted: Size) -> None:
    if tuple(size) != wanted:
        turned = " One of them may lack the other's EXIF rotation." * (tuple(size) == wanted[::-1])
        raise UserError(
            f"{label} is {size[1]}×{size[0]} but its image {sample.image} is {wanted[1]}×{wanted[0]}."
            f"{turned} Save them at one size, or list the image under exclude."
        )


def upgraded_domain(section: dict[str, Any]) -> dict[str, Any]:
    """The section of a format-1 run, with what makes it read its files as it did then."""
    return section | {"reader_version": 1}
