"""Turns weights that the authors released into a checkpoint, with their input scaling and test size.

uda-seg convert format=fda input=gta2city_LB_0_01.pth output=fda_01.ckpt
uda-seg convert format=dacs input=best_model.pth output=dacs.ckpt
uda-seg convert format=proda input=best_model.pkl output=proda.ckpt
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute


@command
def convert(*, format: str, input: str | Path, output: str | Path, overwrite: bool = False) -> str:
    from uda_seg.store import checkpoint, released
    from uda_seg.store.outputs import claim_file

    claim_file(Path(output), overwrite, [input])
    checkpoint.write(Path(output), checkpoint.weights_only(*released.convert(Path(input), format)))
    return f"Wrote {output}"


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("convert", __doc__, convert, arguments)


if __name__ == "__main__":
    sys.exit(main())
