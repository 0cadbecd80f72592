"""What `suggest` says about the images that it chose."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uda_seg.analysis.suggestion import Suggestion
from uda_seg.data.classes import Pixels, palette
from uda_seg.data.domain import Domain
from uda_seg.data.listing import Sample, counted
from uda_seg.data.overlays import thumbnails
from uda_seg.errors import abridge
from uda_seg.inference import drafts
from uda_seg.reporting.sheets import sheet
from uda_seg.reporting.tables import table


def reasons(found: Suggestion, masks: Sequence[Pixels], classes: Sequence[str]) -> list[dict[str, str]]:
    rows = zip(drafts.draft_names(found.samples), found.samples, found.stretches, masks, strict=True)
    return [
        {"name": name, "from": sample.where, "reason": _reason(stretch, mask, classes)}
        for name, sample, stretch, mask in rows
    ]


def _reason(stretch: Sequence[Sample], mask: Pixels, classes: Sequence[str]) -> str:
    first, last = stretch[0].name, stretch[-1].name
    place = f"midway from {first} to {last}" if len(stretch) > 1 else "stands for itself"
    return f"{place}; the model finds {abridge([classes[index] for index in np.unique(mask)])}"


def suggestion_text(values: Mapping[str, Any], checkpoint: str, folder: Path) -> str:
    listed = table([(each["name"], each["reason"]) for each in values["images"]], ["image", "why"])
    left_out = f", without {len(values['left_out'])} that have labels already" * bool(values["left_out"])
    keys = {"checkpoint": checkpoint, "images": folder / drafts.IMAGES, "labels": folder / drafts.MASKS}
    finetune = shlex.join(["uda-seg", "finetune", *(f"{key}={value}" for key, value in keys.items())])
    return (
        f"{listed}\n\nChosen from {counted(values['candidates'], 'image')}{left_out}. In {folder}, correct the "
        f"model's labels in one form:\nthe masks in {drafts.MASKS}/, LabelMe's files in {drafts.POLYGONS}/, "
        f"or {drafts.COCO}. Then run\n\n  {finetune}"
    )


def draft_sheet(
    domain: Domain, samples: Sequence[Sample], masks: Sequence[Pixels], classes: Sequence[str]
) -> Image.Image:
    rows = []
    for name, sample, mask in zip(drafts.draft_names(samples), samples, masks, strict=True):
        image, drawn = thumbnails(domain.read_native(sample), [mask], palette(classes))
        rows.append({name: image, "the model's labels": drawn})
    return sheet(rows, classes)
