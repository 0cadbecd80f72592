"""Results as plain text."""

from collections.abc import Iterable, Sequence

from tabulate import tabulate

from uda_seg.inference.scoring import Metrics


def table(rows: Iterable[Sequence[object]], headers: Sequence[str], digits: int = 1, right: bool = False) -> str:
    """Floats are rounded and None is a dash. Text stays as it is, even where it looks like a number.

    Text is aligned to the left or, with `right`, only that of the first column is.
    """
    rows = list(rows)
    cells = [
        [f"{cell:.{digits}f}" if isinstance(cell, float) else "-" if cell is None else cell for cell in row]
        for row in rows
    ]
    is_left = [isinstance(cell, str) and not (right and column) for column, cell in enumerate(rows[0] if rows else ())]
    alignment = ["left" if left else "right" for left in is_left] or None
    return tabulate(cells, headers, disable_numparse=True, colalign=alignment)


def number_text(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}z.1f}"


def interval_text(interval: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(number_text(end, sign) for end in interval) if interval else "-"


def score_table(metrics: Metrics, title: str = "IoU") -> str:
    """Each class and each mean, with their intervals if the metrics have any."""
    means = [key for key in metrics if key.startswith("miou")]
    rows = [[name, value] for name, value in metrics["iou"].items()]
    rows += [[key.replace("miou", "mIoU").replace("_", "-"), metrics[key]] for key in means]
    if not (interval := metrics.get("interval")):
        return table(rows, ["class", title])
    ranges = [*interval["iou"].values(), *(interval[key] for key in means)]
    rows = [[*row, interval_text(each)] for row, each in zip(rows, ranges, strict=True)]
    return table(rows, ["class", title, f"{interval['level']:.0%} interval"], right=True)
