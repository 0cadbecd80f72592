"""Writes one self-contained HTML page about a run, a sweep or a pipeline, and its scores as CSV and LaTeX.

uda-seg report runs=runs/sweep output=report.html
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uda_seg.config.command import command, execute


@command
def report(*, runs: str | Path, output: str | Path = "report.html", overwrite: bool = False) -> dict[str, Any]:
    """Returns the `settings`, each with its target mIoU over seeds."""
    from uda_seg.reporting.html import write_report
    from uda_seg.reporting.results import Result
    from uda_seg.reporting.tables import table

    keys = ["setting", "runs", "miou", "std"]
    rows = [(row.setting, row.runs, *row.scores[-1]) for row in write_report(runs, output, overwrite).rows]
    text = f"{table(rows, keys)}\n\nWrote {output}, and beside it the scores by class as .csv and .tex"
    return Result({"settings": [dict(zip(keys, row, strict=True)) for row in rows]}, text)


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("report", __doc__, report, arguments)


if __name__ == "__main__":
    sys.exit(main())
