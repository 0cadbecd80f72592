"""Flags the runs and snapshots that have gone astray, by their agreement with the ensemble of them all.

  uda-seg select runs=runs/sweep
  uda-seg select runs=runs/sweep target.images=real/rgb most_images=100 output=agreement

It needs no labels, and so cannot tell which is the best. For that, label a few images and use `compare`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError, require_count
from uda_seg.keys import DomainChoice, Supplied

ADVICE = (
    "Agreement is not accuracy: the best model may be the one that differs. Look at an outlier's predictions.\n"
    "Otherwise take a run's last checkpoint, or label a few images and choose with `uda-seg compare`."
)


@command
def select(
    *,
    runs: str | Path,
    target: DomainChoice,
    most_images: int = 64,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    request: Supplied[Request],
) -> dict[str, Any]:
    """Returns the content of `agreement.json`: the `checkpoints`, in the order of their runs and steps."""
    from uda_seg.analysis.selection import agreements
    from uda_seg.config.recorded import RecordedDomains, describe_images, read_as
    from uda_seg.data.listing import spread
    from uda_seg.inference.predictor import load
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.tables import table
    from uda_seg.store.outputs import optional_folder
    from uda_seg.store.run_folder import RunFolder

    require_count("most_images", most_images)
    folder = optional_folder(output, ["agreement.json"], overwrite)
    checkpoints = [path for run in RunFolder.find(runs) for path in run.checkpoints()]
    if len(checkpoints) < 2:
        raise UserError(f"{runs} holds fewer than two checkpoints to compare. Train more runs, or keep snapshots.")
    domains = RecordedDomains.of(checkpoints, request, data_root, target=target)
    domain, samples = domains.unlabelled_target(load(checkpoints[0], "cpu", **domains.framing_keys()).framing)
    samples = spread(samples, most_images)

    def open_model(path: Path) -> Any:
        predictor = load(path, device, "auto", **domains.framing_keys())
        return predictor, domain.read_each(read_as(domain, predictor.framing).read_native, samples, path.parent.name)

    found = agreements(checkpoints, open_model)
    values = {"checkpoints": [each._asdict() for each in found]}
    if folder:
        folder.write_json("agreement.json", values)
    rows = [(each.checkpoint, each.agreement, "outlier" * each.outlier) for each in found]
    listed = table(rows, ["checkpoint", "mIoU against the ensemble", ""])
    return Result(values, f"{listed}\n\nOn {describe_images(domain, samples)}.\n{ADVICE}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("select", __doc__, select, arguments)


if __name__ == "__main__":
    sys.exit(main())
