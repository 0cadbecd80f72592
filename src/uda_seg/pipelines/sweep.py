"""Hydra's multirun, with each job a process of its own.

In one process the jobs would share a W&B run, DDP's other ranks would repeat the whole sweep, and one
job's exit would drop the rest.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from uda_seg.config.compose import Composition, chooses_option, compose, hydra_session, search_path
from uda_seg.config.overrides import Request, key_of
from uda_seg.config.schema import TrainConfig
from uda_seg.config.shell import for_sweeper
from uda_seg.config.text import restore
from uda_seg.config.training import config_of
from uda_seg.errors import Interrupted, UserError
from uda_seg.hardware import default_device
from uda_seg.ops.fourier import window_radii
from uda_seg.pipelines.job import Job
from uda_seg.reporting.comparison import Run, groups
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.tables import table
from uda_seg.store.run_folder import RunFolder, new_run_dir
from uda_seg.training.sizing import resolve_auto

QUIET_HYDRA = ("hydra.output_subdir=null", "hydra/job_logging=none", "hydra/hydra_logging=none")


def sweep(request: Request) -> None:
    if request.value_of("resume") == "true" and not request.value_of("run_dir"):
        raise UserError("resume=true needs the sweep's folder. Pass run_dir=FOLDER, from the first start on.")
    root = Path(config_of(compose(TrainConfig, request.only("run_dir"), "train")).run_dir or new_run_dir("sweep"))
    if request.value_of("logger") != "none" and request.value_of("logger.group") is None:
        request = request.plus(f"logger.group={root.resolve().name}")
    if request.value_of("hydra/launcher") == "submitit_slurm":  # a run saves in time, so a time-out need not end it
        request = request.after("hydra.launcher.max_num_timeout=1000")
    overrides = _for_hydra(request.without("run_dir"))
    with hydra_session() as hydra:
        parsed = OverridesParser.create().parse_overrides(overrides)
        swept = {each.key_or_group: each for each in parsed if each.is_sweep_override()}
        if "beta.value" in swept:
            _name_equal_windows(request.without(*swept), list(swept["beta.value"].sweep_iterator()))
        job = Job(root.resolve(), list(swept), request.config_dir)
        quoted = str(root.resolve() / ".sweep").replace("'", r"\'").replace("${", r"\${")
        own = [f"hydra.sweep.dir='{quoted}'", *QUIET_HYDRA, *search_path(request)]
        batches = hydra.multirun("train", job, [*own, *overrides])
    results = dict(result.return_value for batch in batches for result in batch)
    _summarise(root, [name for name, code in results.items() if not code])
    if job.signalled:
        raise Interrupted(job.signalled, f"Go on with run_dir={root} resume=true.")
    if failed := [name for name, code in results.items() if code]:
        raise UserError(f"{len(failed)} of {len(results)} jobs failed: {', '.join(failed)}. Their errors are above.")


def _for_hydra(request: Request) -> list[str]:
    """Each override as Hydra's grammar can parse it. The keys' types are those under each group's first option."""
    overrides = [str(each) for each in request.overrides]
    choices = [each for each in overrides if chooses_option(TrainConfig, each)]
    first_options = [each.partition(",")[0] for each in choices if "(" not in each]
    typed = compose(TrainConfig, Request(first_options, request.config_dir), "train")
    return [each if each in choices or each.startswith("~") else _value_for_hydra(each, typed) for each in overrides]


def _value_for_hydra(override: str, typed: Composition) -> str:
    name, (_, equals, text) = key_of(override), override.partition("=")
    if name.startswith("hydra") or not equals:
        return override
    return f"++{name}={for_sweeper(text, typed.key_at(name))}"


def _name_equal_windows(request: Request, betas: Sequence[Any]) -> None:
    with suppress(UserError, TypeError):  # each job reports its own faults
        config = resolve_auto(
            config_of(compose(TrainConfig, request.without("hydra", "hydra/launcher"), "train")), default_device()
        )
        crop: Any = [config.crop] * 2 if isinstance(config.crop, int) else config.crop
        windows = defaultdict(list)
        for beta in (beta for beta in restore(betas) if 0 < beta <= 1):
            windows[window_radii(crop[0], crop[1], beta, config.method.window)].append(str(beta))
        for (rows, columns), equal in windows.items():
            if len(equal) > 1:
                size = f"{2 * rows + 1}×{2 * columns + 1}"
                print(
                    f"β = {' and '.join(equal)} swap the same {size} window of this crop, so their runs are identical."
                )


def _summarise(root: Path, names: Sequence[str]) -> None:
    runs = [Run.read(name, RunFolder(root / name)) for name in names]
    if not runs:
        return
    rows = [(group.name, len(group.runs), group.mean, group.spread) for group in groups(runs)]
    print(f"\n{table(rows, ['setting', 'runs', 'mean mIoU', 'standard deviation'])}\n\nThe runs are in {root}")
    if (section := runs[0].folder.read_config()["logger"]).get("mode"):
        logger = Wandb(root, **section, name=f"{root.resolve().name}/summary", job_type="summary")
        logger.log_sweep([(run.name, run.beta, run.miou) for run in runs if run.miou is not None])
        logger.finish(0)
