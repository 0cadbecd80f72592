"""The part of a method that optimises: backward passes, the all-reduce, clipping, the step, and logging."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from lightning.pytorch.core.optimizer import LightningOptimizer
from torch import Tensor

from uda_seg import distributed
from uda_seg.data.batch import Batch, Fault
from uda_seg.errors import UserError, require_count, require_range
from uda_seg.hardware import PRECISIONS, choose_precision
from uda_seg.methods.optimization import Optimization
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.draws import Draws

Losses = Mapping[str, Tensor]


class Engine(LightningModule):
    """Takes one optimiser step on the losses that `all_losses` yields.

    Each yield is back-propagated at once, so one pass's graph is in memory at a time. Gradients are
    averaged over ranks once, after the last. An ordinary step never waits for the device.
    """

    draws: Draws

    def __init__(
        self,
        model: Segmenter,
        optimization: Optimization | None = None,
        accumulate: int = 1,
        clip: float | None = None,
    ) -> None:
        super().__init__()
        require_count("trainer.accumulate_grad_batches", accumulate)
        require_range("trainer.gradient_clip_val", clip or 0, 0)
        self.automatic_optimization = False
        self.model, self.optimization = model, optimization or Optimization()
        self.accumulate, self.clip = accumulate, clip
        self._sums: dict[str, Tensor] = {}
        self._counts: dict[str, float] = {}

    def all_losses(self, batch: Batch) -> Iterator[Losses]:
        """Named losses. Each is yielded once for each accumulated piece of the batch, as a mean over that piece."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Updates what follows the weights, such as a teacher."""

    def statistics(self) -> dict[str, float]:
        """Values to log beside the losses. It is called on all ranks, every few steps."""
        return {}

    @property
    def progress(self) -> float:
        """From 0 at the first step to 1 at the last."""
        return self.draws.step / max(1, self.trainer.max_steps - 1)

    @property
    def is_logging_step(self) -> bool:
        every = self.trainer.log_every_n_steps or 50  # type: ignore[attr-defined]
        return self.global_step % every == 0 or self.global_step in (
            1,
            self.trainer.max_steps,
        )

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.optimization.build(self.named_parameters(), self.model.backbone)]

    def setup(self, stage: str) -> None:
        dtype = PRECISIONS[choose_precision(self.device, self.trainer.precision)]
        for module in self.modules():
            if isinstance(module, Segmenter):
                module.autocast = dtype

    def on_fit_start(self) -> None:
        self.train()

    def training_step(self, batch: Batch | Fault) -> None:
        if isinstance(batch, Fault):
            raise UserError(batch.message)
        slots = range(batch.first_slot, batch.first_slot + len(batch.source.images))
        if len(slots) % self.accumulate:
            raise UserError(
                f"{len(slots)} images per rank do not split into {self.accumulate} pieces. Change batch_size."
            )
        self.draws = Draws(batch.seed, batch.step, slots, self.device)
        torch.manual_seed(
            int(np.random.SeedSequence([batch.seed, batch.step, distributed.rank()]).generate_state(1)[0])
        )
        with torch.autocast(self.device.type, enabled=False):  # each Segmenter autocasts its own layers
            for losses in self.all_losses(batch):
                self._backward(losses)
            self._step()
            self.after_step()
            if self.is_logging_step:
                self.flush()

    def note(self, name: str, value: Tensor | float, count: float = 1) -> None:
        """Adds to the mean over steps and ranks that is logged next. A vector holds one value per class."""
        value = value.detach().float() if isinstance(value, Tensor) else torch.full((), value, device=self.device)
        self._sums[name] = self._sums.get(name, 0) + value * count
        self._counts[name] = self._counts.get(name, 0) + count

    def flush(self) -> None:
        """Logs what has been noted, and stops the run if a loss was not finite. All ranks must call it."""
        if not self._sums:
            return
        means = torch.cat([total.reshape(-1) / self._counts[name] for name, total in self._sums.items()])
        names = []
        for name, total in self._sums.items():
            names += [f"{name}/{each}" for each in self.model.classes] if total.ndim else [name]
        row = dict(zip(names, (distributed.all_reduce(means) / distributed.world_size()).tolist(), strict=True))
        self._sums, self._counts = {}, {}
        if broken := [name for name, value in row.items() if name.startswith("loss/") and not np.isfinite(value)]:
            raise UserError(
                f"{' and '.join(broken)} stopped being finite by step {self.global_step}, so nothing more is "
                "saved. Lower optimizer.lr, or set trainer.gradient_clip_val."
            )
        self.publish(row | self.statistics())

    def publish(self, row: Mapping[str, float]) -> None:
        """Hands values to the callbacks and the loggers, at the number of steps done."""
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in row.items()})
        self.trainer.progress_bar_metrics.update(
            {name[5:]: value for name, value in row.items() if name.startswith("loss/")}
        )
        for logger in self.loggers:
            logger.log_metrics(dict(row), self.global_step)

    @property
    def _scaler(self) -> Any:
        return getattr(self.trainer.precision_plugin, "scaler", None)

    def _backward(self, losses: Losses) -> None:
        for name, value in losses.items():
            self.note(f"loss/{name}", value, 1 / self.accumulate)
        total = torch.stack(list(losses.values())).sum() / self.accumulate
        if not total.requires_grad:
            return
        # Not manual_backward, which would have DDP all-reduce after every pass.
        with self.model.holding_statistics() if self.model.checkpointing else nullcontext():
            (self._scaler.scale(total) if self._scaler else total).backward()

    def _step(self) -> None:
        main, *others = optimizers = self.trainer.optimizers
        factor = self.optimization.factor(self.draws.step, self.trainer.max_steps)
        self.note("schedule/lr", factor * self.optimization.lr)
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        for group in groups:
            group["lr"] = factor * group["peak_lr"]
        _average([parameter.grad for group in groups for parameter in group["params"] if parameter.grad is not None])
        if self.clip:
            self._clip(
                [
                    parameter
                    for group in main.param_groups
                    for parameter in group["params"]
                    if parameter.grad is not None
                ]
            )
        for optimizer in others:  # stepped raw, as Lightning would count their steps too
            self._scaler.step(optimizer) if self._scaler else optimizer.step()
        counted = self.optimizers()
        first = counted[0] if isinstance(counted, list) else counted
        assert isinstance(first, LightningOptimizer)
        first.step()
        self.zero_grad()

    def _clip(self, parameters: list[Any]) -> None:
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        scale = self._scaler.scale(torch.ones_like(norm)) if self._scaler else 1
        torch.nn.utils.clip_grads_with_norm_(parameters, float(self.clip or 0), norm / scale)


def _average(gradients: list[Tensor]) -> None:
    """Over the ranks, in one all-reduce."""
    if distributed.world_size() > 1:
        flat = distributed.all_reduce(torch.cat([gradient.reshape(-1) for gradient in gradients])).div_(
            distributed.world_size()
        )
        parts = flat.split([gradient.numel() for gradient in gradients])
        torch._foreach_copy_(
            gradients, [part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)]
        )
