"""Fetches the weights and word vectors that a run or a pipeline needs, so that it can train offline.

uda-seg download experiment=dap_gta
uda-seg download pipeline=fda_mbt_gta
"""

import sys
from collections.abc import Sequence

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.config.settings import training_config
    from uda_seg.pipelines.configs import pipeline_config
    from uda_seg.pipelines.needs import fetch

    fetch(
        list(pipeline_config(request).configs.values()) if request.value_of("pipeline") else [training_config(request)]
    )
    print("The cache now holds all that this needs.")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("download", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
