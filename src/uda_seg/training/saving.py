"""Saving in time, and stopping cleanly on all ranks."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO

from uda_seg import distributed
from uda_seg.config.schema import TrainConfig
from uda_seg.data.batch import Fault
from uda_seg.errors import Interrupted, UserError
from uda_seg.methods.base import Method
from uda_seg.reporting.loggers import History
from uda_seg.store import checkpoint
from uda_seg.store.run_folder import RunFolder
from uda_seg.training.provenance import Provenance, without_unreadable

# SLURM warns with SIGUSR1 by custom, and submitit with SIGUSR2.
SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


@contextmanager
def handling_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in SIGNALS if on_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


class AtomicCheckpoints(CheckpointIO):
    def save_checkpoint(self, content: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        checkpoint.write(Path(path), content)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.read(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()


class Checkpointer(Callback):
    """Writes `last.ckpt`, and the `weights` files at their steps.

    Between steps, the ranks tell each other of signals, unreadable files and the clock. No GPU is waited for.
    """

    def __init__(self, folder: RunFolder, config: TrainConfig, data: Provenance, weights: dict[Path, int]) -> None:
        self.folder, self.config, self.data, self.weights = folder, config, data, weights
        self.signalled = 0

    def on_signal(self, number: int, _: FrameType | None = None) -> None:
        self.signalled = number

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        if signal.getsignal(signal.SIGINT) == self.on_signal:
            signal.signal(signal.SIGTERM, self.on_signal)  # Lightning's handler hangs under DDP, and exits with 0
        self.saved_step, self.saved_at = trainer.global_step, time.monotonic()
        for logger in trainer.loggers:
            if isinstance(logger, History):
                logger.rewind(trainer.global_step)

    def on_train_batch_start(self, trainer: Trainer, method: Any, batch: Any, _: int) -> None:
        overdue = time.monotonic() - self.saved_at >= 60 * self.config.checkpoint_minutes
        news = distributed.all_gather((self.signalled, batch.message if isinstance(batch, Fault) else "", overdue))
        signalled, fault, overdue = map(max, zip(*news, strict=True))
        step, every = trainer.global_step, self.config.checkpoint_every
        if fault:
            self.data = without_unreadable(self.data, fault)
        if signalled or fault or overdue or (every and step % every == 0):
            self.save(trainer, method, again=bool(fault and step))
        advice = f"The run is saved at step {step}; go on with run_dir={self.folder.path} resume=true." if step else ""
        if fault:
            raise UserError(f"{fault}\n{advice}".strip())
        if signalled:
            raise Interrupted(signalled, advice)

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        step = trainer.global_step
        for path in [path for path, due in self.weights.items() if due == step]:
            _require_finite(method)
            content = checkpoint.weights_only(method.model, method.framing, global_step=step, **self._notes)
            distributed.on_rank_zero(lambda: checkpoint.write(path, content))  # noqa: B023

    def on_validation_start(self, trainer: Trainer, method: Any) -> None:
        if trainer.global_step == trainer.max_steps:  # so that no failure to score can lose the run
            self.save(trainer, method)

    def on_validation_end(self, trainer: Trainer, method: Any) -> None:
        if method.unreadable:
            self.save(trainer, method)
            raise UserError(
                f"{method.unreadable}\nThe run is saved; go on with run_dir={self.folder.path} resume=true."
            )

    def on_train_end(self, trainer: Trainer, method: Any) -> None:
        self.save(trainer, method)

    def on_save_checkpoint(self, trainer: Trainer, method: Any, content: dict[str, Any]) -> None:
        content |= self._notes

    def save(self, trainer: Trainer, method: Method, again: bool = False) -> None:
        if again or trainer.global_step != getattr(self, "saved_step", trainer.global_step):
            _require_finite(method)
            trainer.save_checkpoint(self.folder.last, weights_only=False)
            distributed.on_rank_zero(self.folder.note_saved)
            self.saved_step, self.saved_at = trainer.global_step, time.monotonic()

    @property
    def _notes(self) -> dict[str, Any]:
        return {"config": self.config.plain(), "data": self.data}


def _require_finite(method: Method) -> None:
    method.finite_means()
    if not torch.nn.utils.get_total_norm([value.detach() for value in method.parameters()], torch.inf).isfinite():
        raise UserError(
            f"The weights stopped being finite at step {method.global_step}, and were not saved. Lower optimizer.lr."
        )
