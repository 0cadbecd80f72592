"""A training step of each method on DeepLabv2 ResNet-101. Each side runs in its own process, for its peak memory."""

import contextlib
import io
import itertools
import multiprocessing
import random
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch

import uda_seg
from uda_seg.hardware import choose_precision
from uda_seg.methods.base import Method

from . import authors
from .harness import DEVICE, clock, draw_frames, show, timings, unmeasured

SHAPES = {"fda": (1, 512, 1024), "dacs": (2, 512, 512), "dap": (2, 512, 512)}
# On a GPU a turn is ten steps, so that the host may run ahead as it does in training.
TURNS, STEPS_PER_TURN = (5, 10) if DEVICE.type == "cuda" else (2, 1)


class Enough(Exception):
    pass


def _peak_gb():
    on_gpu = DEVICE.type == "cuda"
    return (
        torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ) / 1e9


def _theirs(method, shape, tuned):
    random.seed(0)
    np.random.seed(0)
    torch.backends.cudnn.benchmark = True
    training, (source, target) = authors.Training(method, DEVICE, tuned), 50 * torch.randn(2, shape[0], 3, *shape[1:])
    labels = torch.randint(19, shape)
    [seconds] = timings(lambda: [training.step(source, labels, target) for _ in range(STEPS_PER_TURN)], repeats=TURNS)
    return [each / STEPS_PER_TURN for each in seconds], _peak_gb()


def _ours(method, shape, root, *keys):
    """Through `fit`, so with Lightning, the callbacks and the loading from a warm cache."""
    marks, step = [], Method.training_step

    def marked(self, batch):
        step(self, batch)
        if (batch.step + 1) % STEPS_PER_TURN == 0:
            marks.append(clock())
        if len(marks) > TURNS:
            raise Enough

    Method.training_step = marked
    keys += (
        f"experiment={method}_gta",
        f"data_root={root}",
        f"run_dir={root}/run",
        "overwrite=true",
        f"cache.dir={root}",
    )
    keys += (
        f"crop=[{shape[1]},{shape[2]}]",
        "model.pretrained=false",
        "logger=none",
        "trainer.enable_progress_bar=false",
    )
    with contextlib.suppress(Enough), contextlib.redirect_stdout(io.StringIO()):
        uda_seg.fit(*keys, *["prior=random"] * (method == "dap"))
    return [(end - start) / STEPS_PER_TURN for start, end in itertools.pairwise(marks)], _peak_gb()


def _alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def steps(root, shrink=1, methods=tuple(SHAPES)):
    draw_frames(root, 1)
    precision, ours = choose_precision(DEVICE), {}
    for method in methods:
        shape = (SHAPES[method][0], *(side // shrink for side in SHAPES[method][1:]))
        name = f"{method.upper()} step, {shape[0]}+{shape[0]} of {shape[1]}×{shape[2]}"
        theirs, their_peak = _alone(_theirs, method, shape, False)
        sides = {precision: _alone(_ours, method, shape, root)}
        ours[method] = sides[precision][0]
        if method == "dacs" and shrink == 1 and precision != "32-true":
            sides["32-true"] = _alone(_ours, method, shape, root, "trainer.precision=32")
        for label, (seconds, peak) in sides.items():
            show(f"{name}, {label}", theirs, seconds)
            if method != "fda" and shrink == 1:
                show(f"Its peak memory, {label}", [their_peak], [peak], "GB")
        if DEVICE.type == "cuda":
            show(f"{name}, against autocast and channels-last", _alone(_theirs, method, shape, True)[0], ours[method])
    if "dap" in ours:
        show("Our DAP step (first) against our DACS step", ours["dap"], ours["dacs"])
    if DEVICE.type != "cuda" and shrink == 1:
        unmeasured("Steps on a GPU", "there is none; `make gpu-check` measures them")


def small_steps(root):
    steps(root, shrink=4, methods=("fda", "dacs"))
