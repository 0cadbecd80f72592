"""Settling the keys that are `auto`, from the data and the hardware. A run's config records the outcome."""

import math
import statistics

import psutil
import torch

from uda_seg.config.compose import Config
from uda_seg.training.building import unsized

AUTO = "auto"
MEASURED_IMAGES = 15
# Sides are multiples of 112, which both 14- and 16-pixel patches divide. The least working size enlarges
# small images, whose thin objects would otherwise fall between patches.
UNIT, LEAST_SIDE = 112, 448
LIMITS = {
    "cpu": {"side": 672, "crop": 224, "steps": (600, 600)},
    "cuda": {"side": 1008, "crop": 560, "steps": (2000, 20000)},
}
STEPS_PER_IMAGE = 2


def settle(config: Config, device: torch.device, earlier: Config | None = None) -> None:
    """In place. A resumed run keeps what its `earlier` config settled on, whatever the hardware is now."""
    slots = [("source", "size"), ("target", "size"), (None, "crop"), ("trainer", "max_steps")]
    wanted = [(section, key) for section, key in slots if (config[section] if section else config)[key] == AUTO]
    found = _suitable(config, device) if wanted and not earlier else earlier or {}
    for section, key in wanted:
        (config[section] if section else config)[key] = (found[section] if section else found)[key]
    if config["workers"] == AUTO:  # on a CPU the cores are better spent on the network
        config["workers"] = (
            min(8, max(1, (psutil.cpu_count() or 2) // torch.cuda.device_count() - 1)) if device.type == "cuda" else 0
        )


def _suitable(config: Config, device: torch.device) -> Config:
    """Both domains get one short side, the smaller of theirs, so that a scene has about one scale in both."""
    limits: Config = LIMITS[device.type]
    counts, sides = zip(*(_measure(config[role], role) for role in ("source", "target")), strict=True)
    side = min(max(round(min(sides) / UNIT) * UNIT, LEAST_SIDE), limits["side"])
    given = [size for role in ("source", "target") if isinstance(size := config[role]["size"], int)]
    side = given[0] if given else side
    crop = min(max(math.floor(side * 2 / 3 / UNIT), 1) * UNIT, limits["crop"])
    steps = min(max(STEPS_PER_IMAGE * counts[0], limits["steps"][0]), limits["steps"][1])
    return {
        "source": {"size": side},
        "target": {"size": side},
        "crop": [crop, crop],
        "trainer": {"max_steps": steps},
    }


def _measure(section: Config, role: str) -> tuple[int, float]:
    """The number of images and their median short side. Faults are left for the checks, which explain them."""
    count, sizes = unsized(section).measure(role, MEASURED_IMAGES)
    return count, statistics.median([min(size) for size in sizes] or [10**6])
