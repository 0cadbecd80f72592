"""Scores a checkpoint, or the ensemble of several, by default on the target that it was trained for.

  uda-seg evaluate checkpoint=runs/mine target.images=real/val target.labels=real/masks
  uda-seg evaluate checkpoint=runs/dap/last.ckpt data_root=DIR flip=true 'scales=[0.75,1,1.5]'
  uda-seg evaluate 'checkpoint=[a.ckpt,b.ckpt,c.ckpt]' target=cityscapes output=scores

Other keys: source=synthia (for its 16- and 13-class means) size= tile= device= precision=auto overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError
from uda_seg.keys import DomainChoice, Paths, SizeKey, Supplied


@command
def evaluate(
    *,
    checkpoint: Paths,
    source: DomainChoice,
    target: DomainChoice,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    size: SizeKey = "auto",
    flip: bool = False,
    scales: Sequence[float] = (1,),
    tile: bool | int = True,
    device: str | None = None,
    precision: int | str = 32,
    request: Supplied[Request],
) -> dict[str, Any]:
    """Returns the content of `metrics.json`."""
    from dataclasses import replace

    from uda_seg.analysis.evaluation import evaluate_images
    from uda_seg.config.recorded import RecordedDomains, describe_images
    from uda_seg.inference.predictor import load
    from uda_seg.inference.trained_on import Unseen
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.tables import score_table
    from uda_seg.store.outputs import optional_folder

    folder = optional_folder(output, ["metrics.json"], overwrite)
    if folder and (folder.path / "run.json").exists():
        raise UserError(f"{output} is a run, whose metrics.json is its own. Choose another output.")
    domains = RecordedDomains.of(checkpoint, request, data_root, source=source, target=target)
    predictor = load(checkpoint, device, precision, flip=flip, scales=scales, **domains.framing_keys(size))
    means, images = domains.means(), domains.scored_target(predictor)
    unseen = Unseen.of(domains.labelled_data(checkpoint), images.domain, images.samples)
    metrics = evaluate_images(predictor, replace(images, samples=unseen.samples), means, tile) | unseen.plain()
    if folder:
        folder.write_json("metrics.json", metrics)
    notes = [f"Scored on {describe_images(images.domain, unseen.samples)}.", *unseen.notes]
    return Result(metrics, "\n".join([score_table(metrics), "", *notes]))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("evaluate", __doc__, evaluate, arguments)


if __name__ == "__main__":
    sys.exit(main())
