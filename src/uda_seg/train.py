"""Trains a model, and scores it.

  uda-seg train experiment=dap_gta data_root=DIR
  uda-seg train experiment=folders source.images=sim/rgb source.labels=sim/masks \\
      target.images=real/rgb "source.label_map={background:0,crack:255}"
  uda-seg train experiment=dacs_gta run_dir=runs/dacs resume=true trainer.devices=2
  uda-seg train -m experiment=fda_gta beta.value=0.01,0.05,0.09 seed=0,1,2

Experiments are METHOD_SOURCE: source_only, fda, dacs, dap or oracle, with gta, synthia, day or carla.
Other keys: source= target= method= model= model.pretrained= beta= beta.value= prior= prior.path=
batch_size= crop=[H,W] seed= checkpoint_every= trainer.max_steps= logger.mode=online. --cfg lists all.
"""

import sys
from collections.abc import Sequence
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import Supplied


@command
def fit(*, train_keys: Supplied[Request]) -> dict[str, Any]:
    """Trains as `uda-seg train` does, and returns the content of `metrics.json`."""
    from uda_seg.config.training import training_config
    from uda_seg.training.run import train

    return train(training_config(train_keys))


def _sweep(request: Request) -> None:
    from uda_seg.pipelines.sweep import sweep

    sweep(request)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("train", __doc__, fit, arguments, prints=False, sweep=_sweep)


if __name__ == "__main__":
    sys.exit(main())
