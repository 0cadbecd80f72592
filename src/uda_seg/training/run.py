"""One training run, from its config to its scores."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.datamodule import AdaptationDataModule, share_of_batch
from uda_seg.errors import Interrupted, UserError
from uda_seg.hardware import describe
from uda_seg.methods.base import Method
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.monitor import Pictures, Throughput
from uda_seg.reporting.results import Result
from uda_seg.store import checkpoint
from uda_seg.store.replacing import replacing
from uda_seg.store.run_folder import RunFolder, new_run_dir
from uda_seg.training.building import build_data, build_method
from uda_seg.training.heartbeat import heartbeat
from uda_seg.training.launch import launch
from uda_seg.training.outcome import conclude, say, summary
from uda_seg.training.preflight import require_inputs_elsewhere, try_sizes
from uda_seg.training.provenance import Provenance, continued, digests, input_files, provenance
from uda_seg.training.resuming import as_it_began, recorded_data, require_same_data
from uda_seg.training.saving import Checkpointer, handling_signals
from uda_seg.training.sizing import resolve_auto
from uda_seg.training.target_monitor import TargetMonitor
from uda_seg.training.trainer import build_trainer, explaining_failures


def train(config: TrainConfig) -> Result:
    device = launch(config.trainer)
    with heartbeat():
        return Run.prepare(named_run(config), device).execute()


def named_run(config: TrainConfig) -> TrainConfig:
    """With a `run_dir`, which is the same on all ranks."""
    if config.resume and not config.run_dir:
        raise UserError("resume=true needs the run's folder. Pass run_dir=FOLDER, from the first start on.")
    return replace(config, run_dir=distributed.on_rank_zero(lambda: config.run_dir or new_run_dir(str(config.name))))


@dataclass
class Run:
    config: TrainConfig
    device: torch.device
    folder: RunFolder
    data: AdaptationDataModule
    method: Method
    provenance: Provenance
    resumes: bool

    @classmethod
    def prepare(cls, config: TrainConfig, device: torch.device) -> Run:
        """The source is checked before any weights are fetched, and all of it before the folder is touched."""
        folder = RunFolder(str(config.run_dir))
        distributed.on_rank_zero(lambda: folder.require_free(config.resume, config.overwrite))
        resumed = checkpoint.read(folder.last) if config.resume and folder.last.exists() else None
        before = None
        if resumed:
            config = as_it_began(config, resumed["config"], str(folder.last))
            before = distributed.on_rank_zero(lambda: recorded_data(resumed))
        else:
            distributed.on_rank_zero(lambda: require_inputs_elsewhere(input_files(config), folder))
        config = resolve_auto(config, device)

        data = build_data(config, before and before["held_back"].keys())
        share_of_batch(data.batch_size, distributed.world_size(), config.trainer.accumulate_grad_batches)
        distributed.on_all_ranks(data.verify_labelled)
        method = build_method(config, data, resumed)
        distributed.on_all_ranks(lambda: data.verify_target(method.needs))
        try_sizes(method, data)
        now = distributed.on_rank_zero(lambda: provenance(config, data))
        if before:
            require_same_data(before, now, config, str(folder.last))
        return cls(config, device, folder, data, method, continued(before, now) if before else now, bool(resumed))

    def execute(self) -> Result:
        config, folder, method = self.config, self.folder, self.method
        weights = {folder.snapshot(step): step for step in self.watched_steps[:-1]}
        if self.adaptation_start:
            weights[folder.unadapted] = self.adaptation_start
        checkpointer = Checkpointer(folder, config, self.provenance, weights)
        target = self.data.target_pool if "target" in method.needs else None
        monitor = TargetMonitor(folder, self.watched_steps, target, self.adaptation_start, config.guard)
        callbacks = [monitor, Pictures(folder, self.watched_steps), checkpointer, Throughput()]
        trainer = build_trainer(config.trainer, self.device, folder, callbacks)

        planned = [*weights, *map(folder.picture, self.watched_steps), folder.predictions, folder.changes]
        with self._claimed(planned), self._wandb() as wandb:
            trainer.loggers += [wandb] if wandb else []
            hardware = f"{describe(self.device)} × {distributed.world_size()}, {trainer.precision}"
            say(summary(config, self.data, method, self.adaptation_start, hardware))
            with explaining_failures(), handling_signals(checkpointer.on_signal):
                trainer.fit(method, self.data, ckpt_path=folder.last if self.resumes else None, weights_only=True)
            if checkpointer.signalled:
                raise Interrupted(checkpointer.signalled, "Training is complete; resume=true scores it.")
            return conclude(folder, self.data, self.device, monitor, wandb, trainer.global_step)

    @cached_property
    def watched_steps(self) -> list[int]:
        """Those of the snapshots, evenly spaced, and the last."""
        steps, parts = int(self.config.trainer.max_steps), self.config.snapshots + 1
        return sorted({steps * (part + 1) // parts for part in range(parts)} - {0})

    @cached_property
    def adaptation_start(self) -> int | None:
        """The number of steps on the source alone, if self-training begins within the run."""
        steps = self.method.teacher.labelling_steps(int(self.config.trainer.max_steps))
        return (steps.start or None) if steps and self.method.has_teacher else None

    @contextmanager
    def _claimed(self, planned: list[Path]) -> Iterator[None]:
        config, folder = self.config, self.folder

        def claim() -> None:
            stack.enter_context(folder.locked())
            folder.require_free(config.resume, config.overwrite, planned)
            if not self.resumes and folder.last.exists() and not config.overwrite:
                raise UserError(f"Another run has just written {folder.last}. Start again to resume it.")
            old = [] if self.resumes else folder.own_files()
            stack.enter_context(replacing(folder.path, old, folder.own_files, folder.last.exists))
            folder.begin(config.plain(), planned, digests(self.provenance))

        with ExitStack() as stack:
            distributed.on_rank_zero(claim)
            yield

    @contextmanager
    def _wandb(self) -> Iterator[Wandb | None]:
        if not self.config.logger.mode:
            yield None
            return
        plain, record = self.config.plain(), self.folder.read_record()
        name = f"{self.config.name}/{self.folder.path.resolve().name}"
        logger, exit_code = Wandb(self.folder.path, **plain["logger"], id=record["id"], name=name, config=plain), 1
        try:
            yield logger
            exit_code = 0
        finally:
            logger.finish(exit_code)
