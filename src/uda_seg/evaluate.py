"""Scores a checkpoint, or the ensemble of several, by default on the target that it was trained for.

  uda-seg evaluate checkpoint=runs/dap/last.ckpt data_root=DIR
  uda-seg evaluate 'checkpoint=[a.ckpt,b.ckpt,c.ckpt]' target=cityscapes output=scores
  uda-seg evaluate checkpoint=runs/mine target.val_images=real/val target.val_labels=real/masks

Other keys: source=synthia (for its 16- and 13-class means) tile= device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.config.compose import required
    from uda_seg.config.recorded import compose_with_domains, domain, recorded_config, scored_target
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.inference.predictor import load
    from uda_seg.inference.scoring import score
    from uda_seg.reporting.tables import score_table

    config = compose_with_domains("evaluate", request)
    outputs = [Path(config["output"], "metrics.json")] if config["output"] else []
    refuse_existing(outputs, config["overwrite"])
    predictor = load(required(config, "checkpoint"), config["device"], config["precision"])
    recorded = recorded_config(config["checkpoint"])
    images = scored_target(config, recorded, predictor.classes)
    metrics = score(predictor, images, domain("source", config, recorded).means, config["tile"])
    print(score_table(metrics))
    for path in outputs:
        write_json(path, metrics)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("evaluate", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
