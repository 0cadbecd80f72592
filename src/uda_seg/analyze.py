"""Shows how far apart two classes lie in a model's features, on the source and on the labelled target.

  uda-seg analyze checkpoint=runs/dap 'pairs=[[bicycle,motorcycle],[road,sidewalk]]' output=analysis
  uda-seg analyze checkpoint=runs/dap data_root=DIR

Without pairs it takes the three most confused. It writes analysis.json, overlap.png and confusion.png.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.keys import DomainChoice, Paths, Supplied


@command
def analyze(
    *,
    checkpoint: Paths,
    source: DomainChoice,
    target: DomainChoice,
    pairs: Any = None,
    most_images: int = 200,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    request: Supplied[Request],
) -> str:
    from uda_seg.analysis import confusable
    from uda_seg.config.recorded import RecordedDomains, recorded_config
    from uda_seg.data.domain import samples_of
    from uda_seg.data.scored import ScoredImages
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.figures import confusion_figure, overlap_figure
    from uda_seg.reporting.tables import table
    from uda_seg.store.run_folder import new_run_dir

    output = Path(output or new_run_dir("analyze"))
    numbers, overlaps, confusions = paths = [
        output / name for name in ("analysis.json", "overlap.png", "confusion.png")
    ]
    refuse_existing(paths, overwrite)
    predictor = load(checkpoint)
    domains = RecordedDomains(recorded_config(checkpoint), request, data_root, source=source, target=target)
    labelled = domains.domain("source")
    images = ScoredImages(labelled, samples_of(labelled.list_labelled()), labelled.mapper(predictor.classes))
    found = confusable.analyze(predictor, images, domains.scored_target(predictor.classes), pairs, most_images)
    rows = found.rows()
    write_json(numbers, {"pairs": rows, "classes": predictor.classes, "confusion": found.confusion.tolist()})
    overlap_figure(found.pairs).savefig(overlaps)
    confusion_figure(found.confusion, predictor.classes).savefig(confusions)
    return f"{table([list(row.values()) for row in rows], list(rows[0]), digits=2)}\n\nThe figures are in {output}"


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("analyze", __doc__, analyze, arguments)


if __name__ == "__main__":
    sys.exit(main())
