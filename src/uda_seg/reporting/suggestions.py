"""What `suggest` says about the images that it chose."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from uda_seg.analysis.suggestion import Choice, Suggestion
from uda_seg.data.classes import Pixels, palette
from uda_seg.data.domain import Domain
from uda_seg.data.listing import Sample, counted
from uda_seg.data.overlays import thumbnails
from uda_seg.inference import drafts
from uda_seg.reporting.sheets import sheet
from uda_seg.reporting.tables import table


def reasons(found: Suggestion, classes: Sequence[str]) -> list[dict[str, str]]:
    rows = zip(drafts.draft_names(found.samples), found.samples, found.choices, strict=True)
    return [{"name": name, "from": sample.where, "reason": _reason(choice, classes)} for name, sample, choice in rows]


def _reason(choice: Choice, classes: Sequence[str]) -> str:
    gains = sorted(zip(choice.gains, classes, strict=True), reverse=True)
    helped = " and ".join(name for gain, name in gains[:2] if gain > 0)
    adds = f"adds most for {helped}" if helped else "adds nothing new"
    return f"nearest to {counted(choice.stands_for, 'image')}; {adds}; the model is {100 - choice.doubt:.0f}% sure"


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
