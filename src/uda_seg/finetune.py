"""Goes on training a run's model with a few labelled target images, beside the source. All else comes from the run.

  uda-seg finetune checkpoint=runs/mine images=to_label/images labels=to_label/labels run_dir=runs/better
  uda-seg finetune checkpoint=runs/mine images=photos labels=photos/coco.json trainer.max_steps=300

Labels may be partial, with 255 elsewhere, and may name a new class. Keys under `labelled.` say how they are read, as
in labelled.label_map=. The other keys are those of `train`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import Supplied


@command
def finetune(
    *, checkpoint: str | Path, images: str | Path, labels: str | Path, train_keys: Supplied[Request]
) -> dict[str, Any]:
    """Returns the content of the new run's `metrics.json`."""
    from uda_seg.pipelines.finetuning import finetuning_config
    from uda_seg.training.run import train

    return train(finetuning_config(checkpoint, images, labels, train_keys))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("finetune", __doc__, finetune, arguments, prints=False)


if __name__ == "__main__":
    sys.exit(main())
