"""Picks images to label, evenly over the target, and writes the model's labels of them to correct.

  uda-seg suggest checkpoint=runs/mine count=5 output=to_label
  uda-seg suggest checkpoint=runs/better input=new_footage.mp4 output=to_label_2

Correct the masks in labels/, the LabelMe files in polygons/, or coco.json. Then run `uda-seg finetune`.
Other keys: most_images= size= device= overwrite=true, and the target's.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UnreadKey, require_count
from uda_seg.keys import DomainChoice, Paths, SizeKey, Supplied


@command
def suggest(
    *,
    checkpoint: str | Path,
    output: str | Path,
    count: int = 5,
    input: Paths | None = None,
    target: DomainChoice,
    data_root: str | Path = "data",
    most_images: int = 300,
    overwrite: bool = False,
    size: SizeKey = "auto",
    device: str | None = None,
    precision: int | str = 32,
    request: Supplied[Request],
) -> dict[str, Any]:
    """Returns the content of `suggestions.json`: the chosen `images`, each with its reason."""
    from functools import partial

    from PIL import Image

    from uda_seg.analysis.suggestion import suggest_images
    from uda_seg.config.recorded import RecordedDomains
    from uda_seg.inference import drafts
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.suggestions import draft_sheet, reasons, suggestion_text

    require_count("count", count)
    require_count("most_images", most_images, count)
    if input is not None:
        if "images" in (target or {}):
            raise UnreadKey("input", "The target's images are named already. Pass input or target, not both.")
        target = (target or {}) | {"images": input}
    domains = RecordedDomains.of(checkpoint, request, data_root, target=target)
    predictor = load(checkpoint, device, precision, **domains.framing_keys(size))
    domain, samples = domains.unlabelled_target(predictor.framing)
    folder = drafts.DraftFolder(output)
    earlier = folder.claim_all(overwrite, domain, samples)

    found = suggest_images(domain, samples, domains.labelled_data(checkpoint), count, most_images)
    masks = [predictor.predict(domain.read_native(sample)) for sample in found.samples]
    written = folder.write_drafts(found.samples, masks, predictor.classes)
    images = reasons(found, masks, predictor.classes)
    values = {"images": images, "candidates": found.candidates, "left_out": found.left_out}
    folder.write_json(drafts.REASONS, values)
    with folder.open(drafts.SHEET) as file:
        draft_sheet(domain, found.samples, masks, predictor.classes).save(file, "PNG")
    folder.remove(set(earlier) - set(written))
    text = suggestion_text(values, str(checkpoint), folder.path)
    return Result(values, text, partial(Image.open, folder.path / drafts.SHEET))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("suggest", __doc__, suggest, arguments)


if __name__ == "__main__":
    sys.exit(main())
