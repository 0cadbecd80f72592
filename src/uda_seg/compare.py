"""Tells which of two models is better and by how much or, without labels, where they differ.

  uda-seg compare 'checkpoint=[runs/mine,runs/better]' target.images=real/val target.labels=real/masks output=comparison
  uda-seg compare checkpoint=runs/mine output=comparison

One run is compared with its own model from before adaptation. The images are by default those of the run's target.
It writes comparison.html and comparison.json. Other keys: most_images= size= tile= device= overwrite=true.
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute
from uda_seg.config.overrides import Request
from uda_seg.errors import UserError, require_count
from uda_seg.keys import DomainChoice, Paths, SizeKey, Supplied

PAGE, NUMBERS = FILES = "comparison.html", "comparison.json"
MOST_UNLABELLED = 100


@command
def compare(
    *,
    checkpoint: Paths,
    target: DomainChoice,
    data_root: str | Path = "data",
    output: str | Path | None = None,
    overwrite: bool = False,
    most_images: int | None = None,
    size: SizeKey = "auto",
    tile: bool | int = True,
    device: str | None = None,
    precision: int | str = 32,
    request: Supplied[Request],
) -> dict[str, Any]:
    """Returns the content of `comparison.json`."""
    from uda_seg.analysis.comparing import Contender, compare_models, shared_classes
    from uda_seg.config.recorded import RecordedDomains, describe_images, read_as, require_familiar
    from uda_seg.data.listing import spread
    from uda_seg.inference.predictor import load
    from uda_seg.inference.trained_on import Unseen
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.versus import Versus
    from uda_seg.store.outputs import optional_folder

    if most_images is not None:
        require_count("most_images", most_images)
    folder, paths = optional_folder(output, FILES, overwrite), _pair(checkpoint)
    runs = [RecordedDomains.of(path, request, data_root, target=target) for path in paths]
    models = [load(path, device, precision, **runs[0].framing_keys(size)) for path in paths]
    leading = int(models[1].classes == shared_classes(models[0].classes, models[1].classes))  # B, unless A has more
    domains = runs[leading]

    if domains.has_target_labels:
        images = domains.scored_target(models[leading])
        domain, mapper = images.domain, images.mapper
        unseen = Unseen.of(domains.labelled_data(paths), domain, images.samples)
        samples = spread(unseen.samples, most_images or len(unseen.samples))
    else:
        domain, samples = domains.unlabelled_target(models[leading].framing)
        mapper, unseen = None, Unseen(samples, [], are_left_out=True)
        samples = spread(samples, most_images or MOST_UNLABELLED)
    require_familiar(models[1 - leading].framing, domain, samples)
    first, second = (Contender(model, read_as(domain, model.framing)) for model in models)
    found = compare_models(first, second, samples, mapper, domains.means(), tile)

    versus = Versus(found, paths, describe_images(domain, samples), unseen)
    if folder:
        folder.write_text(PAGE, versus.page())
        folder.write_json(NUMBERS, versus.plain())
    return Result(versus.plain(), versus.text() + (f"\nWrote {folder.path / PAGE}" if folder else ""), versus.picture)


def _pair(checkpoint: Paths) -> list[str]:
    from uda_seg.store.run_folder import RunFolder

    paths = list(map(str, [checkpoint] if isinstance(checkpoint, str | Path) else checkpoint))
    if len(paths) == 2:
        return paths
    if len(paths) != 1:
        raise UserError(f"checkpoint lists {len(paths)} models. Give two, as in 'checkpoint=[A,B]', or one run.")
    path = Path(paths[0])
    if not path.exists():
        raise UserError(f"checkpoint={path} does not exist. Correct the path.")
    run = RunFolder(path if path.is_dir() else path.parent)
    run = RunFolder(run.path.parent) if RunFolder(run.path.parent).snapshots == run.path else run
    if not run.unadapted.is_file():
        raise UserError(
            f"There is no {run.unadapted}, which a run keeps only if it first trains on the "
            f"source and then adapts. Name the other model, as in 'checkpoint=[OTHER,{path}]'."
        )
    return [str(run.unadapted), str(path)]


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("compare", __doc__, compare, arguments)


if __name__ == "__main__":
    sys.exit(main())
