"""Writes masks/NAME.png (class indices, with a palette) and overlays/NAME.jpg for a file or a folder tree.

  uda-seg predict checkpoint=runs/mine/last.ckpt input=photos output=predictions
  uda-seg predict 'checkpoint=[a.ckpt,b.ckpt]' input=test output=upload label_ids=true overlays=false

Other keys: confidence=true tile=false|SIDE device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError


def run(request: Request) -> None:
    from uda_seg.config.compose import compose, required
    from uda_seg.inference.folders import predict_files
    from uda_seg.inference.predictor import load

    config = compose("predict", request)
    checkpoint, input, output = (required(config, key) for key in ("checkpoint", "input", "output"))
    options = {key: config[key] for key in ("tile", "overlays", "confidence", "label_ids", "overwrite")}
    done, failures = predict_files(load(checkpoint, config["device"], config["precision"]), input, output, **options)
    print(f"Wrote the masks of {done} images to {Path(output, 'masks')}")
    if failures:
        raise UserError("\n".join([f"{len(failures)} of the files could not be read.", *failures]))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("predict", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
