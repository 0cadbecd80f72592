"""Writes one ONNX file: uint8 RGB (N,3,H,W) in, class indices (N,H,W) out.

  uda-seg export checkpoint=runs/mine output=model.onnx
  uda-seg export checkpoint=runs/mine output=video.onnx 'shape=[720,1280]'

The first takes any N, H and W, in ONNX Runtime. The second takes one image of that size, is faster, and
runs in OpenCV and OpenVINO too. Other keys: probabilities=true size= overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError
from uda_seg.keys import Paths, SizeKey

TRIED_IMAGES = 2


@command
def export(
    *,
    checkpoint: Paths,
    output: str | Path,
    shape: Sequence[int] | None = None,
    probabilities: bool = False,
    size: SizeKey = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the `output`, and the `trials` of it in ONNX Runtime."""
    from contextlib import suppress
    from dataclasses import asdict

    from uda_seg.config.recorded import RecordedDomains, read_as
    from uda_seg.data.formats.images import working_size
    from uda_seg.data.listing import samples_of, spread
    from uda_seg.inference.export import export_onnx
    from uda_seg.inference.predictor import checkpoint_files, load
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.tables import table
    from uda_seg.store.outputs import claim_file

    claim_file(Path(output), overwrite, checkpoint_files(checkpoint))
    predictor, samples, images = load(checkpoint, "cpu", size=size), [], []
    with suppress(UserError, OSError):  # a checkpoint stands alone, so its target may be gone
        target = read_as(RecordedDomains.of(checkpoint, Request(), "data").domain("target"), predictor.framing)
        samples = samples_of(target.list_unlabelled())
        images = [target.read_native(sample) for sample in spread(samples, TRIED_IMAGES)]
    claim_file(Path(output), overwrite, [sample.image for sample in samples])
    trials = export_onnx(predictor, output, overwrite, shape=shape, probabilities=probabilities, images=images)

    rows = []
    for trial in trials:
        sizes = [
            f"{width}×{height}" for height, width in (trial.size, working_size(trial.size, predictor.framing.size))
        ]
        rows.append([*sizes, f"{trial.agreement:.3%}", trial.classes, round(1000 * trial.seconds)])
    headers = ["image", "working size", "pixels as in predict", "classes shown", "ms in ONNX Runtime"]
    tried = "the run's target images" if images else "smooth noise, as the run's target images are not at hand"
    text = f"{table(rows, headers, right=True)}\n\nTried on {tried}.\nWrote {output}"
    return Result({"output": str(output), "trials": list(map(asdict, trials))}, text)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("export", __doc__, export, arguments)


if __name__ == "__main__":
    sys.exit(main())
