"""The optimiser, each parameter's learning rate, and the schedule."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial
from typing import Annotated, Any

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from uda_seg.errors import UserError, require_choice, require_count, require_range
from uda_seg.keys import ActsIf
from uda_seg.models.base import Backbone

ALGORITHMS: dict[str, type[torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
}


@dataclass(frozen=True)
class Optimization:
    """The backbone learns at `lr`, less by `layer_decay` for each layer below the last; all else at `head_scale`·lr.

    `multipliers` scale the parameters whose names match a glob; the first match counts. The rate warms up
    linearly, and decays as (1 − step/horizon)^power and by 10 each `drop_every` steps.
    """

    algorithm: str = "adamw"
    lr: float = 1e-4
    head_scale: float = 10.0
    layer_decay: float = 1.0
    multipliers: Mapping[str, float] | None = None
    weight_decay: float = 0.01
    momentum: float = 0.9
    beta2: Annotated[float, ActsIf(lambda keys, _: keys.algorithm != "sgd", "SGD has no second moment.")] = 0.999
    warmup: int = 0
    power: float = 0.9
    horizon: Annotated[int, ActsIf(lambda keys, _: keys.power, "optimizer.power is 0.")] = (
        0  # the run's length, if that is more
    )
    drop_every: int = 0

    def __post_init__(self) -> None:
        require_choice("optimizer.algorithm", self.algorithm, ALGORITHMS)
        for key in ("lr", "head_scale", "weight_decay", "power"):
            require_range(f"optimizer.{key}", getattr(self, key), 0)
        for key in ("layer_decay", "momentum", "beta2"):
            require_range(f"optimizer.{key}", getattr(self, key), 0, 1)
        for key in ("warmup", "horizon", "drop_every"):
            require_count(f"optimizer.{key}", getattr(self, key), 0)

    def build(
        self, parameters: Iterable[tuple[str, nn.Parameter]], backbone: Backbone | None = None
    ) -> torch.optim.Optimizer:
        layers = backbone.layers() if backbone else []
        depths = {parameter: len(layers) - 1 - index for index, layer in enumerate(layers) for parameter in layer}
        groups = defaultdict(list)
        for name, parameter in parameters:
            if parameter.requires_grad:
                scale = self.layer_decay ** depths[parameter] if parameter in depths else self.head_scale
                scale *= next((factor for glob, factor in (self.multipliers or {}).items() if fnmatch(name, glob)), 1)
                groups[scale].append(parameter)
        options: dict[str, Any] = (
            {"momentum": self.momentum} if self.algorithm == "sgd" else {"betas": (self.momentum, self.beta2)}
        )
        options |= {"lr": self.lr, "weight_decay": self.weight_decay, "fused": True}
        optimizer = ALGORITHMS[self.algorithm](
            [{"params": group, "peak_lr": self.lr * scale} for scale, group in groups.items()], **options
        )
        if self.algorithm == "sgd" and self.momentum:
            optimizer.register_step_pre_hook(_start_momentum_at_zero)
        return optimizer

    def configure(
        self, parameters: Iterable[tuple[str, nn.Parameter]], steps: int, backbone: Backbone | None = None
    ) -> dict[str, Any]:
        """The optimiser with its scheduler, as `configure_optimizers` returns them."""
        return self.scheduled(self.build(parameters, backbone), steps)

    def scheduled(self, optimizer: torch.optim.Optimizer, steps: int) -> dict[str, Any]:
        return {"optimizer": optimizer, "lr_scheduler": PolySchedule(optimizer, partial(self.factor, steps=steps))}

    def factor(self, step: int, steps: int) -> float:
        """The share of the peak rate at a step, counted from 0."""
        if steps < 1:
            raise UserError("The schedule needs the run's length. Set the Trainer's max_steps.")
        warm = min(1, 1e-6 + (1 - 1e-6) * step / self.warmup) if self.warmup else 1
        drops = step // self.drop_every if self.drop_every else 0
        return float(warm * 0.1**drops * max(0, 1 - step / max(self.horizon, steps)) ** self.power)


class PolySchedule(LRScheduler):
    """The learning rate scheduler. It depends on the step alone, so that is all that it saves."""

    def __init__(self, optimizer: torch.optim.Optimizer, factor_at: Callable[[int], float]) -> None:
        self.factor_at = factor_at
        super().__init__(optimizer)

    @property
    def factor(self) -> float:
        return self.factor_at(self.last_epoch)

    def get_lr(self) -> list[Any]:
        return [self.factor * group["peak_lr"] for group in self.optimizer.param_groups]

    def seek(self, step: int) -> None:
        """Sets the rates of a step, whether or not float16 has skipped the one before."""
        self.last_epoch = step
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {"last_epoch": self.last_epoch}


def _start_momentum_at_zero(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Fused SGD leaves new buffers uninitialised, and they would stay so if float16 skipped their first step."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None and optimizer.state[parameter].get("momentum_buffer") is None:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
