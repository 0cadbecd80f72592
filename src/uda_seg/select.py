"""Ranks runs and their snapshots without target labels, by agreement with the ensemble of them all.

uda-seg select runs=runs/sweep
uda-seg select runs=runs/sweep target.images=real/rgb most_images=100 output=ranking
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request
from uda_seg.errors import require_count


def run(request: Request) -> None:
    from uda_seg.analysis.selection import rank_checkpoints
    from uda_seg.config.compose import required
    from uda_seg.config.recorded import compose_with_domains, domain
    from uda_seg.data.domain import samples_of
    from uda_seg.data.listing import spread
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.reporting.tables import table
    from uda_seg.store.run_folder import RunFolder

    config = compose_with_domains("select", request)
    require_count("most_images", config["most_images"])
    outputs = [Path(config["output"], "ranking.json")] if config["output"] else []
    refuse_existing(outputs, config["overwrite"])
    runs = RunFolder.find(required(config, "runs"))
    samples = spread(
        samples_of(domain("target", config, runs[0].read_config()).list_unlabelled()), config["most_images"]
    )
    ranking = rank_checkpoints(
        [path for run in runs for path in run.checkpoints()], [Path(sample.image) for sample in samples]
    )
    print(
        table(
            [(str(path), agreement) for path, agreement in ranking],
            ["checkpoint, the best first", "agreement"],
        )
    )
    for output in outputs:
        write_json(output, [{"checkpoint": str(path), "agreement": agreement} for path, agreement in ranking])


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("select", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
