"""Trains a small, fast student on what a run's model makes of its target, and compares the two.

  uda-seg distill checkpoint=runs/mine run_dir=runs/small
  uda-seg distill checkpoint=runs/mine run_dir=runs/small model=resnet18 resume=true

It also learns from the run's source and any labelled target images. The other keys are those of `train`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import Supplied


@command
def distill(*, checkpoint: str | Path, train_keys: Supplied[Request]) -> dict[str, Any]:
    """Returns the content of the student's `metrics.json`, where `distillation` compares it with its teacher."""
    from uda_seg.pipelines.distilling import distil

    return distil(checkpoint, train_keys)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("distill", __doc__, distill, arguments, prints=False)


if __name__ == "__main__":
    sys.exit(main())
