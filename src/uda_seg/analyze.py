"""Shows how far apart two classes lie in a model's features, on the source and on the labelled target.

  uda-seg analyze checkpoint=runs/dap 'pairs=[[bicycle,motorcycle],[road,sidewalk]]' output=analysis
  uda-seg analyze checkpoint=runs/dap data_root=DIR

Without pairs it takes the three most confused. It writes analysis.json, overlap.png and confusion.png.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.analysis.confusable import analyze
    from uda_seg.config.compose import required
    from uda_seg.config.recorded import compose_with_domains, domain, recorded_config, scored_target
    from uda_seg.data.domain import samples_of
    from uda_seg.data.scored import ScoredImages
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.figures import confusion_figure, overlap_figure
    from uda_seg.reporting.tables import table
    from uda_seg.store.run_folder import new_run_dir

    config = compose_with_domains("analyze", request)
    output = Path(config["output"] or new_run_dir("analyze"))
    numbers, overlaps, confusions = paths = [
        output / name for name in ("analysis.json", "overlap.png", "confusion.png")
    ]
    refuse_existing(paths, config["overwrite"])
    predictor, recorded = load(required(config, "checkpoint")), recorded_config(config["checkpoint"])
    source = domain("source", config, recorded)
    labelled = ScoredImages(source, samples_of(source.list_labelled()), source.mapper(predictor.classes))
    found = analyze(
        predictor,
        labelled,
        scored_target(config, recorded, predictor.classes),
        config["pairs"],
        config["most_images"],
    )
    rows = found.rows()
    print(table([list(row.values()) for row in rows], list(rows[0]), digits=2))
    write_json(numbers, {"pairs": rows, "classes": predictor.classes, "confusion": found.confusion.tolist()})
    overlap_figure(found.pairs).savefig(overlaps)
    confusion_figure(found.confusion, predictor.classes).savefig(confusions)
    print(f"\nThe figures are in {output}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("analyze", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
