"""Writes one self-contained HTML page about a run, a sweep or a pipeline.

uda-seg report runs=runs/sweep output=report.html
"""

import sys
from collections.abc import Sequence

from uda_seg.config.command import execute
from uda_seg.config.overrides import Request


def run(request: Request) -> None:
    from uda_seg.config.compose import compose, required
    from uda_seg.reporting.html import write_report

    config = compose("report", request)
    write_report(required(config, "runs"), config["output"], config["overwrite"])
    print(f"Wrote {config['output']}")


def main(arguments: Sequence[str] | None = None) -> int:
    return execute("report", __doc__, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
