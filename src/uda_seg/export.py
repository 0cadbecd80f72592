"""Writes one ONNX file: uint8 RGB (N,3,H,W) in, class indices (N,H,W) out, for any N, H and W.

uda-seg export checkpoint=runs/mine/last.ckpt output=model.onnx
"""

import sys
from collections.abc import Sequence

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.config.compose import compose, required
    from uda_seg.inference.export import export_onnx
    from uda_seg.inference.predictor import load

    config = compose("export", request)
    output = required(config, "output")
    for trial in export_onnx(load(required(config, "checkpoint"), "cpu"), output, config["overwrite"]):
        height, width = trial.size
        print(f"{width}×{height}: {1000 * trial.seconds:.0f} ms in ONNX Runtime, {trial.agreement:.3%} of pixels agree")
    print(f"Wrote {output}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("export", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
