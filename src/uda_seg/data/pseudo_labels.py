"""The format of stored pseudo-labels.

A folder holds `labels.json` (format, kind, classes) and one file per target image: a palette PNG of class
indices at the working size for hard labels, or float16 probabilities (C, h, w) in `.npy` for soft ones.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uda_seg.data.class_counts import Counts, pixels_per_class
from uda_seg.data.classes import Pixels, palette
from uda_seg.data.formats.masks import read_mask, write_mask
from uda_seg.data.listing import Sample
from uda_seg.data.parallel import read_ahead
from uda_seg.errors import UserError
from uda_seg.files import atomic, read_json, require_format, write_json
from uda_seg.ops.losses import IGNORE

FORMAT = 1
MANIFEST = "labels.json"


class PseudoLabels:
    """Labels that a model made for the target. Files are named by the image's folder number and name."""

    def __init__(self, folder: Path, kind: str, classes: Sequence[str]) -> None:
        self.folder, self.kind, self.classes = folder, kind, tuple(classes)

    @classmethod
    def open(cls, folder: str | Path) -> PseudoLabels:
        path = Path(folder) / MANIFEST
        if not path.is_file():
            raise UserError(f"{path} is missing, so these are not finished pseudo-labels. Run their stage.")
        manifest = read_json(path)
        require_format(path, manifest["format"], FORMAT)
        return cls(path.parent, manifest["kind"], manifest["classes"])

    def finish(self, **notes: object) -> None:
        write_json(self.folder / MANIFEST, {"format": FORMAT, "kind": self.kind, "classes": self.classes, **notes})

    def path(self, group: int, sample: Sample) -> Path:
        return self.folder / str(group) / f"{sample.name}.{'png' if self.kind == 'hard' else 'npy'}"

    def require(self, groups: list[list[Sample]], classes: Sequence[str]) -> None:
        if lacking := [name for name in classes if name not in self.classes]:
            raise UserError(f"{self.folder} has no class '{lacking[0]}'. Label with a model of the same classes.")
        for group, samples in enumerate(groups):
            for sample in samples:
                if not self.path(group, sample).is_file():
                    raise UserError(f"{self.path(group, sample)} is missing. Label the target again.")

    def write_hard(self, group: int, sample: Sample, labels: Pixels) -> None:
        write_mask(self.path(group, sample), labels, palette(self.classes))

    def write_soft(self, group: int, sample: Sample, probabilities: NDArray[np.floating]) -> None:
        with atomic(self.path(group, sample)) as file:
            np.save(file, probabilities.astype(np.float16))

    def read_hard(self, group: int, sample: Sample, classes: Sequence[str]) -> Pixels:
        """Indices into `classes`. Labels pass by class name, and other classes are ignored."""
        table = np.full(256, IGNORE, np.uint8)
        table[self._places(classes)] = range(len(classes))
        return table.take(read_mask(self.path(group, sample)).codes)

    def count(self, group: int, samples: list[Sample], classes: Sequence[str]) -> Counts:
        """(images, C): the pixels per class of hard labels."""
        masks = read_ahead(lambda sample: self.read_hard(group, sample, classes), samples)
        return np.stack([pixels_per_class(mask, len(classes)) for mask in masks])

    def read_soft(self, group: int, sample: Sample, classes: Sequence[str]) -> NDArray[np.float16]:
        path = self.path(group, sample)
        try:
            return np.asarray(np.load(path)[self._places(classes)])
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"{path} cannot be read ({error}). Label the target again.") from error

    def _places(self, classes: Sequence[str]) -> list[int]:
        return [self.classes.index(name) for name in classes]
