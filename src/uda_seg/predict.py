"""Writes masks/NAME.png (class indices, with a palette) and overlays/NAME.jpg for a file or a folder tree.

  uda-seg predict checkpoint=runs/mine/last.ckpt input=photos output=predictions
  uda-seg predict 'checkpoint=[a.ckpt,b.ckpt]' input=test output=upload label_ids=true overlays=false

Other keys: confidence=true tile=false|SIDE device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.errors import UserError
from uda_seg.keys import Paths


@command
def predict(
    *,
    checkpoint: Paths,
    input: str | Path,
    output: str | Path,
    overwrite: bool = False,
    overlays: bool = True,
    confidence: bool = False,
    label_ids: bool = False,
    tile: bool | int = True,
    device: str | None = None,
    precision: int | str = 32,
) -> None:
    from uda_seg.inference.folders import predict_files
    from uda_seg.inference.predictor import load

    kinds = {"overlays": overlays, "confidence": confidence, "label_ids": label_ids}
    done, failures = predict_files(
        load(checkpoint, device, precision), input, output, tile=tile, overwrite=overwrite, **kinds
    )
    print(f"Wrote the masks of {done} images to {Path(output, 'masks')}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of the files could not be read.", *failures]))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("predict", __doc__, predict, arguments)


if __name__ == "__main__":
    sys.exit(main())
