"""The optimiser, each parameter's learning rate, and the schedule."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

import torch
from torch import nn

from uda_seg.errors import UserError, require_choice, require_count, require_range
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
    beta2: float = 0.999
    warmup: int = 0
    power: float = 0.9
    horizon: int = 0  # the run's length, if that is more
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
        return ALGORITHMS[self.algorithm](
            [{"params": group, "peak_lr": self.lr * scale} for scale, group in groups.items()], **options
        )

    def factor(self, step: int, steps: int) -> float:
        """The share of the peak rate at a step, counted from 0."""
        if steps < 1:
            raise UserError("The schedule needs the run's length. Set the Trainer's max_steps.")
        warm = min(1, 1e-6 + (1 - 1e-6) * step / self.warmup) if self.warmup else 1
        drops = step // self.drop_every if self.drop_every else 0
        return float(warm * 0.1**drops * (1 - step / max(self.horizon, steps)) ** self.power)
