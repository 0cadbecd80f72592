"""Turns weights that the authors released into a checkpoint, with their input scaling and test size.

uda-seg convert format=fda input=gta2city_LB_0_01.pth output=fda_01.ckpt
uda-seg convert format=dacs input=best_model.pth output=dacs.ckpt
uda-seg convert format=proda input=best_model.pkl output=proda.ckpt
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.config.compose import compose, required
    from uda_seg.files import refuse_existing
    from uda_seg.store import checkpoint, released

    config = compose("convert", request)
    output = Path(required(config, "output"))
    refuse_existing([output], config["overwrite"])
    checkpoint.write(
        output,
        checkpoint.weights_only(*released.convert(Path(required(config, "input")), required(config, "format"))),
    )
    print(f"Wrote {output}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("convert", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
