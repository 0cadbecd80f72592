"""Runs the stages of a pipeline. Run again, it skips the finished ones and resumes the broken one.

  uda-seg pipeline pipeline=fda_mbt_gta data_root=DIR
  uda-seg pipeline pipeline=fda_mbt_gta stage=t0_beta01 run_dir=runs/mbt
  uda-seg pipeline pipeline=dap_proda_gta pipeline.self_supervised=r101_1x_sk0.pth trainer.devices=4

Pipelines are fda_mbt, fda_mbt_vgg, fda_single, proda or dap_proda, with _gta, _synthia or _day.
ProDA's students start from pipeline.self_supervised: a SimCLRv2 file, hf://OWNER/NAME/FILE, or true
for ImageNet's weights. The keys of `train` reach every stage that does not set them itself.
"""

import sys
from collections.abc import Sequence
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import Supplied


@command
def pipeline(*, train_keys: Supplied[Request]) -> dict[str, Any]:
    """Runs as `uda-seg pipeline` does, and returns each stage's state and score."""
    from uda_seg.pipelines.configs import pipeline_config
    from uda_seg.pipelines.pipeline import Pipeline

    return Pipeline(pipeline_config(train_keys)).run()


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("pipeline", __doc__, pipeline, arguments, prints=False)


if __name__ == "__main__":
    sys.exit(main())
