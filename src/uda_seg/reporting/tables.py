"""Results as plain text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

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
