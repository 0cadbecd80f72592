"""Hydra's multirun, with each job a process of its own.

In one process the jobs would share a W&B run, DDP's other ranks would repeat the whole sweep, and one
job's exit would drop the rest.
"""

import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser

from uda_seg.config.compose import compose, hydra_overrides, hydra_session
from uda_seg.config.overrides import Request, assignment, key_of, restore
from uda_seg.errors import Interrupted, UserError
from uda_seg.files import digest
from uda_seg.reporting.comparison import Run, groups
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.tables import table
from uda_seg.store.run_folder import RunFolder, new_run_dir
from uda_seg.training.saving import handling_signals


@dataclass
class Job:
    """What Hydra's launcher calls, here or on a cluster. It gives the job's folder name and exit code."""

    root: Path
    swept: Sequence[str]
    config_dir: str | None
    signalled: int = 0

    def __call__(self, _: Any) -> tuple[str, int]:
        overrides = list(HydraConfig.get().overrides.task)
        name = job_name([each for each in overrides if key_of(each) in self.swept])
        if self.signalled:
            return name, 128 + self.signalled
        request = Request([*overrides, assignment("run_dir", self.root / name)], self.config_dir)
        with subprocess.Popen([sys.executable, "-m", "uda_seg.train", *request.arguments]) as process:

            def forward(number: int, _: Any) -> None:
                self.signalled = number
                process.send_signal(number)

            with handling_signals(forward):
                return name, process.wait()


def job_name(overrides: Sequence[str]) -> str:
    """The same for the same values, whatever else is swept or in which order, so that a sweep can resume."""
    exact = "_".join(restore(each).lstrip("+").replace("=", "-", 1) for each in sorted(overrides, key=key_of))
    safe = re.sub(r"[^\w.-]+", "-", exact)[:120]
    return (safe if safe == exact else f"{safe}-{digest(exact)[:6]}") or "job"


def sweep(request: Request) -> None:
    if request.value_of("resume") == "true" and not request.value_of("run_dir"):
        raise UserError("resume=true needs the sweep's folder. Pass run_dir=FOLDER, from the first start on.")
    root = Path(compose("train", request.only("run_dir"))["run_dir"] or new_run_dir("sweep"))
    if request.value_of("logger") != "none" and request.value_of("logger.group") is None:
        request = request.plus(assignment("logger.group", root.resolve().name))
    with hydra_session() as hydra:
        overrides = hydra_overrides(request.without("run_dir"), sweeping=True)
        parsed = OverridesParser.create().parse_overrides(overrides)
        job = Job(
            root.resolve(),
            [each.key_or_group for each in parsed if each.is_sweep_override()],
            request.config_dir,
        )
        quoted = str(root.resolve() / ".sweep").replace("'", r"\'").replace("${", r"\${")
        own = [
            f"hydra.sweep.dir='{quoted}'",
            "hydra.output_subdir=null",
            "hydra/job_logging=none",
            "hydra/hydra_logging=none",
        ]
        batches = hydra.multirun("train", job, [*own, *overrides])
    results = dict(result.return_value for batch in batches for result in batch)
    _summarise(root, [name for name, code in results.items() if not code], request)
    if job.signalled:
        raise Interrupted(job.signalled, f"Go on with run_dir={root} resume=true.")
    if failed := [name for name, code in results.items() if code]:
        raise UserError(f"{len(failed)} of {len(results)} jobs failed: {', '.join(failed)}. Their errors are above.")


def _summarise(root: Path, names: Sequence[str], request: Request) -> None:
    runs = [Run.read(name, RunFolder(root / name)) for name in names]
    if not runs:
        return
    rows = [(group.name, len(group.runs), group.mean, group.spread) for group in groups(runs)]
    print(f"\n{table(rows, ['setting', 'runs', 'mean mIoU', 'standard deviation'])}\n\nThe runs are in {root}")
    if section := runs[0].folder.read_config()["logger"]:
        logger = Wandb(root, **section, name=f"{root.resolve().name}/summary", job_type="summary")
        logger.log_sweep([(run.name, run.beta, run.miou) for run in runs if run.miou is not None])
        logger.finish(0)
