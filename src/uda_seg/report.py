"""Writes one self-contained HTML page about a run, a sweep or a pipeline.

uda-seg report runs=runs/sweep output=report.html
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from uda_seg.config.command import command, execute


@command
def report(*, runs: str | Path, output: str | Path = "report.html", overwrite: bool = False) -> str:
    from uda_seg.reporting.html import write_report

    write_report(runs, output, overwrite)
    return f"Wrote {output}"


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("report", __doc__, report, arguments)


if __name__ == "__main__":
    sys.exit(main())
