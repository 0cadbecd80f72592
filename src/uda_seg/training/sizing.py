"""Settling the keys that are `auto`, from the data and the hardware. A run's config records the outcome."""

import math
import statistics
from dataclasses import replace
from typing import NamedTuple

import torch

from uda_seg.config.schema import TrainConfig
from uda_seg.training.launch import cpus_per_rank


class Limits(NamedTuple):
    side: int
    crop: int
    least_steps: int
    most_steps: int


AUTO = "auto"
# Sides are multiples of 112, which both 14- and 16-pixel patches divide. The least working size enlarges
# small images, whose thin objects would otherwise fall between patches.
UNIT, LEAST_SIDE = 112, 448
LIMITS = {"cpu": Limits(672, 224, 600, 600), "cuda": Limits(1008, 560, 2000, 20000)}
STEPS_PER_IMAGE, MOST_WORKERS = 2, 8


def resolve_auto(config: TrainConfig, device: torch.device) -> TrainConfig:
    """Both domains get one short side, the smaller of theirs, so that a scene has about one scale in both."""
    if config.workers == AUTO:  # on a CPU the cores are better spent on the network
        spare = max(1, cpus_per_rank(config.trainer) - 1)
        config = replace(config, workers=min(MOST_WORKERS, spare) if device.type == "cuda" else 0)
    for role in ("source", "target"):  # so that a resumed run keeps the range, whichever files are excluded by then
        if isinstance(found := getattr(config, role).build(size=None).used_intensity, tuple):
            config = replace(config, **{role: getattr(config, role).replace(intensity=list(found))})
    domains = {role: part for role in ("source", "target", "labelled") if (part := getattr(config, role))}
    if AUTO not in (config.crop, config.trainer.max_steps, *(part.size for part in domains.values())):
        return config

    limits = LIMITS.get(device.type, LIMITS["cpu"])
    (count, source_side), (_, target_side) = (_measure(config, role) for role in ("source", "target"))
    side = min(max(round(min(source_side, target_side) / UNIT) * UNIT, LEAST_SIDE), limits.side)
    side = next((part.size for part in domains.values() if isinstance(part.size, int)), side)
    crop = min(max(math.floor(side * 2 / 3 / UNIT), 1) * UNIT, limits.crop)
    steps = min(max(STEPS_PER_IMAGE * count, limits.least_steps), limits.most_steps)
    return replace(
        config,
        crop=[crop, crop] if config.crop == AUTO else config.crop,
        trainer=replace(config.trainer, max_steps=steps) if config.trainer.max_steps == AUTO else config.trainer,
        **{role: part.replace(size=side) for role, part in domains.items() if part.size == AUTO},
    )


def _measure(config: TrainConfig, role: str) -> tuple[int, float]:
    """The number of images and their median short side. Faults are left for the checks, which explain them."""
    count, sizes = getattr(config, role).build(size=None).measure(role)
    return count, statistics.median([min(size) for size in sizes] or [10**6])
