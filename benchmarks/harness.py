"""Timing, and drawn stand-ins for the data sets."""

import os
import statistics
import time

import numpy as np
import torch
from PIL import Image

from .authors import IDS

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def clock():
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def timings(*functions, repeats=5, warm=True):
    """The seconds of each function's calls. They take turns, so that a drifting machine affects all alike."""
    seconds = [[] for _ in functions]
    for _ in range(repeats + warm):
        for function, own in zip(functions, seconds, strict=True):
            start = clock()
            function()
            own.append(clock() - start)
    return [own[warm:] for own in seconds]


def show(name, baseline, ours, unit="s"):
    """Prints a table row: both medians, their ratio, and the range of the ratios of single turns."""
    ratios = [theirs / own for theirs, own in zip(baseline, ours, strict=False)]
    first, second = (statistics.median(each) * (1000 if unit == "ms" else 1) for each in (baseline, ours))
    spread = f" ({min(ratios):.3g}–{max(ratios):.3g})" if len(ratios) > 1 else ""
    print(
        f"| {name} | {_rounded(first)} {unit} | {_rounded(second)} {unit} | {first / second:.3g}x{spread} |", flush=True
    )


def _rounded(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def unmeasured(name, reason):
    print(f"| {name} | | | not measured: {reason} |", flush=True)


def scene_scores(size, seed):
    """Smooth scores (19, H, W), whose arg-max has about as many regions as a street."""
    coarse = 3 * torch.randn(1, 19, 6, 12, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(coarse, size, mode="bicubic")[0]


def draw_frames(root, count, shrink=1):
    """GTA5 and Cityscapes in their layouts and sizes, with enough grain to compress as photographs do."""
    city = "cityscapes/{}/{}/c/{:05d}_{}.png"
    parts = [
        ((1052, 1914), "gta5/images/{:05d}.png".format, "gta5/labels/{:05d}.png".format),
        *(
            (
                (1024, 2048),
                lambda n, s=split: city.format("leftImg8bit", s, n, "leftImg8bit"),
                lambda n, s=split: city.format("gtFine", s, n, "gtFine_labelIds"),
            )
            for split in ("train", "val")
        ),
    ]
    rng = np.random.default_rng(0)
    for (height, width), *names in parts:
        labels = scene_scores((height // shrink, width // shrink), height).max(0).indices.numpy()
        pixels = (
            rng.integers(20, 230, (19, 3))[labels]
            + rng.integers(-2, 3, (*labels.shape, 1))
            + rng.integers(2, size=(*labels.shape, 3))
        )
        for name, array in zip(names, (pixels, np.array(IDS)[labels]), strict=True):
            (first := root / name(1)).parent.mkdir(parents=True)
            Image.fromarray(array.astype(np.uint8)).save(first)
            for number in range(2, count + 1 if count < 1000 or "gta5" in name(1) else 100):
                os.link(first, root / name(number))
    return root
