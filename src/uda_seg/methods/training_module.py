"""A method's optimiser step, and the means that it logs."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.data.batch import Batch, training_batch
from uda_seg.errors import UserError, require_count, require_range
from uda_seg.methods import gradients
from uda_seg.methods.acceleration import Acceleration, accelerate
from uda_seg.methods.module import SegmentationModule
from uda_seg.methods.optimization import Optimization, PolySchedule
from uda_seg.methods.passes import Losses
from uda_seg.methods.running_means import RunningMeans
from uda_seg.models.segmenter import Segmenter
from uda_seg.models.sync_batch_norm import require_intact_norms
from uda_seg.ops.draws import Draws
from uda_seg.store.framing import Framing


class TrainingModule(SegmentationModule):
    """Back-propagates each set of `all_losses` at once, so one pass's graph is in memory at a time. Gradients are then
    averaged over the ranks in one all-reduce.
    """

    draws: Draws
    losses: nn.ModuleDict

    def __init__(
        self,
        model: Segmenter,
        framing: Framing | None,
        optimization: Optimization,
        accumulate: int,
        clip: float | None,
        compile: bool,
        cuda_graphs: bool,
    ) -> None:
        super().__init__(model, framing)
        require_count("trainer.accumulate_grad_batches", accumulate)
        require_range("trainer.gradient_clip_val", clip or 0, 0)
        self.automatic_optimization = False
        self.optimization, self.accumulate, self.clip = optimization, accumulate, clip
        self.compiles, self.cuda_graphs, self.acceleration = compile, cuda_graphs, Acceleration()
        self.means = RunningMeans(model.classes)

    def all_losses(self, batch: Batch) -> Iterator[Losses]:
        raise NotImplementedError

    def after_step(self) -> None:
        """Updates what follows the weights."""

    def logged_parts(self) -> list[tuple[str, nn.Module]]:
        """The parts, by name, whose `statistics` are logged if they have any."""
        return list(self.losses.items())

    # Training.

    def configure_optimizers(self) -> Any:
        return self.optimization.configure(self.named_parameters(), self.trainer.max_steps, self.model.backbone)

    def on_fit_start(self) -> None:
        self.train()

    def on_train_start(self) -> None:
        require_intact_norms(self)
        for schedule in self._schedules:
            schedule.seek(self.global_step)
        self.acceleration = accelerate(self._networks, list(self.losses.values()), self.compiles, self.cuda_graphs)

    def teardown(self, stage: str) -> None:
        self.acceleration = Acceleration()

    def training_step(self, batch: Any) -> None:
        batch = training_batch(batch, self.global_step)
        slots = range(batch.first_slot, batch.first_slot + len(batch.source.images))
        if len(slots) % self.accumulate:
            raise UserError(f"{len(slots)} images per rank do not split into {self.accumulate}. Change batch_size.")
        self.draws = Draws(batch.seed, batch.step, slots, self.device)
        dropout_seed = np.random.SeedSequence([batch.seed, batch.step, distributed.rank()]).generate_state(1)
        torch.manual_seed(int(dropout_seed[0]))

        without_sync = getattr(self.trainer.strategy, "block_backward_sync", nullcontext)
        with torch.autocast(self.device.type, enabled=False):  # each Segmenter autocasts its own layers
            with self.acceleration.step(), without_sync():
                for losses in self.all_losses(batch):
                    self._backward(losses)
            self._step()
            self.after_step()
            if self.is_logging_step:
                self._log_means()

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with self.model.holding_statistics() if self.model.checkpointing else nullcontext():
            loss.backward(*args, **kwargs)
        self.acceleration.after_backward()

    def _backward(self, losses: Losses) -> None:
        for name, value in losses.items():
            self.means.add(f"loss/{name}", value)
        terms = [value for value in losses.values() if value.requires_grad]
        if terms:
            self.manual_backward(sum(terms[1:], terms[0]) / self.accumulate)

    def _step(self) -> None:
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)
        counted: Any = self.optimizers()  # Lightning counts this wrapper's steps, so the others are stepped raw
        optimizers = [counted[0] if isinstance(counted, list) else counted, *self.trainer.optimizers[1:]]
        gradients.step(optimizers, self.clip, scaler)
        self.zero_grad()
        self.means.add("schedule/lr", self._schedules[0].factor * self.optimization.lr)
        for schedule in self._schedules:
            schedule.seek(self.global_step)

    # Logging.

    @property
    def is_logging_step(self) -> bool:
        every = self.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]
        return self.global_step % every == 0 or self.global_step in (1, self.trainer.max_steps)

    def finite_means(self) -> dict[str, float]:
        """The means since the last row. It stops the run if a loss was not finite. All ranks must call it."""
        means = self.means.compute()
        if broken := [name for name, mean in means.items() if name.startswith("loss/") and not math.isfinite(mean)]:
            raise UserError(
                f"{' and '.join(broken)} stopped being finite by step {self.global_step}, so nothing more is "
                "saved. Lower optimizer.lr, or set trainer.gradient_clip_val."
            )
        return means

    def _log_means(self) -> None:
        row = self.finite_means()
        self.means.reset()
        for name, part in self.logged_parts():
            if callable(statistics := getattr(part, "statistics", None)):
                row |= {f"{name}/{key}": value for key, value in statistics().items()}
        self.log_row(row)

    @property
    def _schedules(self) -> list[PolySchedule]:
        return [config.scheduler for config in self.trainer.lr_scheduler_configs]  # type: ignore[misc]
