"""Ranks runs and their snapshots without target labels, by agreement with the ensemble of them all.

uda-seg select runs=runs/sweep
uda-seg select runs=runs/sweep target.images=real/rgb most_images=100 output=ranking
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import require_count
from uda_seg.keys import DomainChoice, Supplied


@command
def select(
    *,
    runs: str | Path,
    target: DomainChoice,
    most_images: int = 64,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    request: Supplied[Request],
) -> str:
    from uda_seg.analysis.selection import rank_checkpoints
    from uda_seg.config.recorded import RecordedDomains
    from uda_seg.data.domain import samples_of
    from uda_seg.data.listing import spread
    from uda_seg.files import refuse_existing, write_json
    from uda_seg.reporting.tables import table
    from uda_seg.store.run_folder import RunFolder

    require_count("most_images", most_images)
    outputs = [Path(output, "ranking.json")] if output else []
    refuse_existing(outputs, overwrite)
    folders = RunFolder.find(runs)
    domain = RecordedDomains(folders[0].read_config(), request, data_root, target=target).domain("target")
    samples = spread(samples_of(domain.list_unlabelled()), most_images)
    ranking = rank_checkpoints(
        [path for run in folders for path in run.checkpoints()], [Path(sample.image) for sample in samples]
    )
    for path in outputs:
        write_json(path, [{"checkpoint": str(each), "agreement": agreement} for each, agreement in ranking])
    return table([(str(path), agreement) for path, agreement in ranking], ["checkpoint, the best first", "agreement"])


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("select", __doc__, select, arguments)


if __name__ == "__main__":
    sys.exit(main())
