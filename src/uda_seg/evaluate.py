"""Scores a checkpoint, or the ensemble of several, by default on the target that it was trained for.

  uda-seg evaluate checkpoint=runs/dap/last.ckpt data_root=DIR
  uda-seg evaluate 'checkpoint=[a.ckpt,b.ckpt,c.ckpt]' target=cityscapes output=scores
  uda-seg evaluate checkpoint=runs/mine target.val_images=real/val target.val_labels=real/masks

Other keys: source=synthia (for its 16- and 13-class means) tile= device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import DomainChoice, Paths, Supplied


@command
def evaluate(
    *,
    checkpoint: Paths,
    source: DomainChoice,
    target: DomainChoice,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    tile: bool | int = True,
    device: str | None = None,
    precision: int | str = 32,
    request: Supplied[Request],
) -> str:
    from uda_seg.config.recorded import RecordedDomains, recorded_config
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.inference.predictor import load
    from uda_seg.inference.scoring import score
    from uda_seg.reporting.tables import score_table

    outputs = [Path(output, "metrics.json")] if output else []
    refuse_existing(outputs, overwrite)
    predictor = load(checkpoint, device, precision)
    domains = RecordedDomains(recorded_config(checkpoint), request, data_root, source=source, target=target)
    metrics = score(predictor, domains.scored_target(predictor.classes), domains.domain("source").means, tile)
    for path in outputs:
        write_json(path, metrics)
    return score_table(metrics)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("evaluate", __doc__, evaluate, arguments)


if __name__ == "__main__":
    sys.exit(main())
