"""The folder that `suggest` writes: the images to label, and a model's labels as drafts to correct.

images/NAME.EXT    labels/NAME.png    polygons/NAME.json (LabelMe)    coco.json
"""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import tifffile
from PIL import Image

from uda_seg.data.classes import Pixels, palette
from uda_seg.data.domain import Domain
from uda_seg.data.domain_keys import as_paths
from uda_seg.data.formats import video
from uda_seg.data.formats.images import read_channels
from uda_seg.data.listing import Sample, find_files
from uda_seg.errors import UserError, abridge
from uda_seg.inference.polygons import as_coco, as_labelme, outline
from uda_seg.inference.writers import paletted
from uda_seg.store.outputs import OutputFolder

IMAGES, MASKS, POLYGONS, COCO = "images", "labels", "polygons", "coco.json"
REASONS, SHEET = "suggestions.json", "suggestions.png"


class DraftFolder(OutputFolder):
    def claim_all(self, overwrite: bool, target: Domain, samples: Sequence[Sample]) -> list[str]:
        """The files of an earlier suggestion, which may be replaced only if no label has been touched."""
        for place in as_paths(target.images):
            if self.path.resolve().is_relative_to(place.resolve()):
                raise UserError(
                    f"{self.path} lies in {place}, where its masks would pass for images. Choose another output."
                )
        folders = [name for name in (IMAGES, MASKS, POLYGONS) if (self.path / name).is_dir()]
        present = [f"{folder}/{file.name}" for folder in folders for file in find_files(self.path / folder)]
        self.claim([*present, COCO, REASONS, SHEET], overwrite, [sample.image for sample in samples])
        return present

    def write_drafts(self, samples: Sequence[Sample], masks: Sequence[Pixels], classes: Sequence[str]) -> list[str]:
        """Returns the names of all that it wrote below the three folders."""
        outlined, written = {}, []
        for name, sample, labels in zip(draft_names(samples), samples, masks, strict=True):
            stem, size = name.rpartition(".")[0], (labels.shape[0], labels.shape[1])
            image, mask, shapes = f"{IMAGES}/{name}", f"{MASKS}/{stem}.png", f"{POLYGONS}/{stem}.json"
            with self.open(image) as file:
                _copy(sample, file)
            with self.open(mask) as file:
                paletted(labels, palette(classes)).save(file, "PNG")
            polygons = outline(labels, classes)
            self.write_json(shapes, as_labelme(polygons, os.path.relpath(image, Path(shapes).parent), size))
            outlined[name] = size, polygons
            written += [image, mask, shapes]
        self.write_json(COCO, as_coco(outlined, classes))
        return written

    def corrected_places(self) -> dict[tuple[Path, str], str]:
        """Where there are labels that are not drafts, as a path to read and an extension, with one such file."""
        stems = {PurePosixPath(name).stem for name in self.names(IMAGES)}
        places = {}
        for file in find_files(self.path):
            folder, is_of_an_image = file.name.partition("/")[0], Path(file.name).stem in stems
            if file.name == REASONS or self.owns(file.name):
                continue
            if is_of_an_image and (file.extension in (".json", ".txt") or folder == MASKS):
                places[self.path / folder, file.extension] = file.path
            elif file.extension == ".json":
                places[Path(file.path), ".json"] = file.path
        return places


def corrected_labels(labels: str | Path) -> Path:
    """`labels`, unless those are untouched drafts of `suggest` and another form of them has been corrected."""
    labels = Path(labels)
    folder = DraftFolder(labels.parent)
    own = [COCO] if labels.name == COCO else folder.names(labels.name)
    drafts = [name for name in own if folder.owns(name)]
    if REASONS not in folder.digests or not drafts:
        return labels
    places = folder.corrected_places()
    here = labels, Path(drafts[0]).suffix
    if places.keys() <= {here}:
        print(f"Still the model's own labels, with no correction: {abridge(drafts)}.")
        return labels
    (place, _), *others = places
    if others or place == labels:
        raise UserError(
            f"{labels / Path(drafts[0]).name if labels.is_dir() else labels} is not corrected, but there are "
            f"corrections in another form: {abridge([file for key, file in places.items() if key != here], 3)}. "
            "Keep one form, and delete the others' files."
        )
    print(f"{labels} is not corrected and {place} is, so the labels are read from there.")
    return place


def draft_names(samples: Sequence[Sample]) -> list[str]:
    """Each file's own name, or a frame's number after it. No two have the same stem, as their labels would meet."""
    names, taken = [], set()
    for sample in samples:
        stem, _, extension = sample.name.rpartition(".")
        if sample.frame is not None:
            stem, extension = f"{stem}_{sample.frame:06d}", "png" if video.is_video(sample.image) else "tif"
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        names.append(f"{stem}.{extension}")
    return names


def _copy(sample: Sample, file: BinaryIO) -> None:
    """With its stored values, so that it is scaled and its bands are picked as the target's are."""
    if sample.frame is None:
        with Path(sample.image).open("rb") as original:
            shutil.copyfileobj(original, file)
    elif video.is_video(sample.image):
        Image.fromarray(video.read_values(Path(sample.image), sample.frame)).save(file, "PNG")
    else:
        values, has_alpha = read_channels(Path(sample.image), sample.frame)
        values = values[..., :-1].squeeze() if has_alpha else values
        colours = "rgb" if values.shape[2:] == (3,) else "minisblack"
        tifffile.imwrite(file, values, photometric=colours, planarconfig="contig" if values.ndim == 3 else None)
