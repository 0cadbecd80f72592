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

NUMBERS, OVERLAP, CONFUSION = FILES = "analysis.json", "overlap.png", "confusion.png"


@command
def analyze(
    *,
    checkpoint: Paths,
    source: DomainChoice,
    target: DomainChoice,
    pairs: Sequence[Sequence[str]] | None = None,
    most_images: int = 200,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    request: Supplied[Request],
) -> dict[str, Any]:
    """Returns the content of `analysis.json`."""
    from dataclasses import replace
    from functools import partial

    from PIL import Image

    from uda_seg.analysis import confusable
    from uda_seg.config.recorded import RecordedDomains
    from uda_seg.inference.predictor import load
    from uda_seg.inference.trained_on import Unseen
    from uda_seg.reporting.figures import confusion_figure, overlap_figure
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.tables import table
    from uda_seg.store.outputs import OutputFolder, optional_folder
    from uda_seg.store.run_folder import new_run_dir

    folder = optional_folder(output, FILES, overwrite) or OutputFolder(new_run_dir("analyze"))
    domains = RecordedDomains.of(checkpoint, request, data_root, source=source, target=target)
    predictor = load(checkpoint, device, **domains.framing_keys())
    labelled, scored = domains.labelled_source(predictor.classes), domains.scored_target(predictor)
    unseen = Unseen.of(domains.labelled_data(checkpoint), scored.domain, scored.samples)
    found = confusable.analyze(predictor, labelled, replace(scored, samples=unseen.samples), pairs, most_images)

    rows = found.rows()
    values = {"pairs": rows, "classes": predictor.classes, "confusion": found.confusion.tolist()} | unseen.plain()
    folder.write_json(NUMBERS, values)
    figures = {OVERLAP: overlap_figure(found.pairs), CONFUSION: confusion_figure(found.confusion, predictor.classes)}
    for name, figure in figures.items():
        with folder.open(name) as file:
            figure.savefig(file, format="png")
    listed = table([list(row.values()) for row in rows], list(rows[0]), digits=2)
    text = "\n".join([listed, "", *unseen.notes, f"The figures are in {folder.path}"])
    return Result(values, text, partial(Image.open, folder.path / OVERLAP))


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("analyze", __doc__, analyze, arguments)


if __name__ == "__main__":
    sys.exit(main())
