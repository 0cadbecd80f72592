"""Writes masks/NAME.png (class indices, with a palette) and overlays/NAME.jpg for images, videos and folders.

  uda-seg predict checkpoint=runs/mine input=photos output=predictions
  uda-seg predict checkpoint=runs/mine 'input=[drive.mp4,more]' output=predictions flip=true
  uda-seg predict 'checkpoint=[a.ckpt,b.ckpt]' input=test output=upload submission=dark_zurich overlays=false

Other keys: confidence=true label_ids=true size= scales= tile= intensity= bands= device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from uda_seg.config.command import command, execute
from uda_seg.errors import UserError
from uda_seg.keys import IntensityKey, Paths, SizeKey


@command
def predict(
    *,
    checkpoint: Paths,
    input: Paths,
    output: str | Path,
    overwrite: bool = False,
    overlays: bool = True,
    confidence: bool = False,
    label_ids: bool = False,
    submission: Literal["acdc", "dark_zurich"] | None = None,
    size: SizeKey = "auto",
    intensity: IntensityKey = None,
    bands: Sequence[int] | None = None,
    flip: bool = False,
    scales: Sequence[float] = (1,),
    tile: bool | int = True,
    device: str | None = None,
    precision: int | str = 32,
) -> dict[str, Any]:
    """Returns the number of `images`, frames included, and the folder of their `masks`."""
    from functools import partial

    from uda_seg.data.listing import counted
    from uda_seg.inference.folders import predict_files
    from uda_seg.inference.inputs import require_scaled
    from uda_seg.inference.planning import list_files
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.sheets import output_sheet

    reading: dict[str, Any] = {"size": size, "intensity": intensity, "bands": bands}
    predictor = load(checkpoint, device, precision, flip=flip, scales=scales, **reading)
    if intensity:
        require_scaled("intensity", predictor.framing, [file.path for file in list_files(input, Path(output))])
    kinds: dict[str, Any] = {"overlays": overlays, "confidence": confidence, "label_ids": label_ids}
    done, failures = predict_files(
        predictor, input, output, tile=tile, submission=submission, overwrite=overwrite, **kinds
    )
    masks = Path(output, "masks")
    text = f"Wrote the masks of {counted(done, 'image')} to {masks}"
    if failures:
        raise UserError("\n".join([f"{text}, but {counted(len(failures), 'file')} could not be read.", *failures]))
    draw = partial(output_sheet, Path(output), predictor.classes) if done else None
    return Result({"images": done, "masks": str(masks)}, text, draw)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("predict", __doc__, predict, arguments)


if __name__ == "__main__":
    sys.exit(main())
