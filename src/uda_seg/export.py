"""Writes one ONNX file: uint8 RGB (N,3,H,W) in, class indices (N,H,W) out, for any N, H and W.

uda-seg export checkpoint=runs/mine/last.ckpt output=model.onnx
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.keys import Paths


@command
def export(*, checkpoint: Paths, output: str | Path, overwrite: bool = False) -> str:
    from uda_seg.inference.export import export_onnx
    from uda_seg.inference.predictor import load

    for trial in export_onnx(load(checkpoint, "cpu"), output, overwrite):
        height, width = trial.size
        print(f"{width}×{height}: {1000 * trial.seconds:.0f} ms in ONNX Runtime, {trial.agreement:.3%} of pixels agree")
    return f"Wrote {output}"


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("export", __doc__, export, arguments)


if __name__ == "__main__":
    sys.exit(main())
