"""Results as plain text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from uda_seg.analysis.checking import Findings
from uda_seg.data.formats.images import working_size
from uda_seg.errors import abridge
from uda_seg.inference.scoring import Metrics


def table(rows: Iterable[Sequence[object]], headers: Sequence[str], digits: int = 1) -> str:
    """Floats are rounded and None is a dash. Text stays as it is, even where it looks like a number."""
    rows = list(rows)
    cells = [
        [f"{cell:.{digits}f}" if isinstance(cell, float) else "-" if cell is None else cell for cell in row]
        for row in rows
    ]
    alignment = ["left" if isinstance(cell, str) else "right" for cell in rows[0]] if rows else None
    return tabulate(cells, headers, disable_numparse=True, colalign=alignment)


def score_table(metrics: Metrics, title: str = "IoU") -> str:
    means = [
        (key.replace("miou", "mIoU").replace("_", "-"), value)
        for key, value in metrics.items()
        if key.startswith("miou")
    ]
    return table([*metrics["iou"].items(), *means], ["class", title])


def findings_text(findings: Findings) -> str:
    """What `check` found, but for the faults."""
    rows = []
    for name, survey in findings.surveys.items():
        if common := [size for size, _ in survey.sizes.most_common()]:
            sizes = abridge([f"{width}×{height}" for height, width in common], 3)
            height, width = working_size(common[0], survey.domain.size)
            rows.append((name, len(survey.readings), survey.excluded, sizes, f"{width}×{height}"))
    parts = [table(rows, ["", "images", "excluded", "sizes (W×H)", "working size"])]
    if shares := {name: survey.shares for name, survey in findings.surveys.items() if survey.shares}:
        parts.append(
            table(
                zip(findings.classes, *shares.values(), strict=True),
                ["class", *(f"% of {name}" for name in shares)],
                2,
            )
        )
    source = findings.surveys["source"]
    if absent := [name for name, share in zip(findings.classes, source.shares, strict=False) if not share]:
        parts.append(f"No source mask shows {abridge(absent)}, so no model can learn to predict it.")
    if source.proposed_map and not source.domain.ignore_unlisted:
        parts.append(
            f'A map of the values in the source\'s masks, to rename:\n  "source.label_map={source.proposed_map}"'
        )
    if both := findings.also_validated("target"):
        parts.append(
            f"{len(both)} images are in both training and validation: {abridge([path for path, _ in both], 3)}.\n"
            "Training never reads their labels, but their score is not that of unseen images."
        )
    return "\n\n".join(parts)
