"""Fetches the weights and word vectors that a run or a pipeline needs, so that it can train offline.

uda-seg download experiment=dap_gta
uda-seg download pipeline=fda_mbt_gta
"""

import sys
from collections.abc import Sequence

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import Supplied


@command
def download(*, train_keys: Supplied[Request]) -> str:
    from uda_seg.config.training import training_config
    from uda_seg.pipelines.configs import pipeline_config
    from uda_seg.pipelines.needs import fetch

    is_pipeline = train_keys.value_of("pipeline")
    fetch(list(pipeline_config(train_keys).configs.values()) if is_pipeline else [training_config(train_keys)])
    return "The cache now holds all that this needs."


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("download", __doc__, download, arguments)


if __name__ == "__main__":
    sys.exit(main())
