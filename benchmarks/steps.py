"""A training step of each method on DeepLabv2 ResNet-101. Each side runs in its own process, for its peak memory."""

import contextlib
import io
import itertools
import multiprocessing
import random
import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import uda_seg
from uda_seg.hardware import PRECISIONS, choose_precision, keep_freed_memory
from uda_seg.methods.acceleration import Acceleration, CastOnce
from uda_seg.methods.base import Method

from . import authors
from .harness import DEVICE, clock, draw_frames, show, timings, unmeasured

SHAPES = {"fda": (1, 512, 1024), "dacs": (2, 512, 512), "dap": (2, 512, 512)}
# On a GPU a turn is ten steps, so that the host may run ahead as it does in training.
TURNS, STEPS_PER_TURN = (5, 10) if DEVICE.type == "cuda" else (5, 1)
DEFAULT = (
    "experiment=folders",
    "source=gta5",
    "target=cityscapes",
    "method.teacher.start=0",
    "method.teacher.tail=0",
    "guard=0",
)


class Enough(Exception):
    pass


def _peak_gb():
    on_gpu = DEVICE.type == "cuda"
    return (
        torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    ) / 1e9


def _theirs(method, shape, tuned):
    keep_freed_memory()  # as a run of ours does
    dtype = PRECISIONS[choose_precision(DEVICE)] if tuned else None
    random.seed(0)
    np.random.seed(0)
    torch.backends.cudnn.benchmark = True
    training, (source, target) = (
        authors.Training(method, DEVICE, tuned, dtype),
        50 * torch.randn(2, shape[0], 3, *shape[1:]),
    )
    labels = torch.randint(19, shape)
    [seconds] = timings(lambda: [training.step(source, labels, target) for _ in range(STEPS_PER_TURN)], repeats=TURNS)
    return [each / STEPS_PER_TURN for each in seconds], _peak_gb()


def _ours(root, *keys):
    """Through `fit`, so with Lightning, the callbacks and the loading from a warm cache."""
    marks, step = [], Method.training_step
    skipped = 3 if "trainer.compile=true" in keys else 1

    def marked(self, batch):
        step(self, batch)
        if (batch.step + 1) % STEPS_PER_TURN == 0:
            marks.append(clock())
        if len(marks) >= TURNS + skipped:
            raise Enough

    Method.training_step = marked
    _fit(root, *keys)
    return [(end - start) / STEPS_PER_TURN for start, end in itertools.pairwise(marks[skipped - 1 :])], _peak_gb()


def _fit(root, *keys):
    keys += (
        f"data_root={root}",
        f"run_dir={root}/run",
        "overwrite=true",
        f"cache.dir={root}",
        "model.pretrained=false",
    )
    with contextlib.suppress(Enough), contextlib.redirect_stdout(io.StringIO()):
        uda_seg.fit(*keys, "logger=none", "trainer.enable_progress_bar=false")


def _alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _show_faster_ways(name, eager, root, keys):
    ways = {"CUDA graphs": ["trainer.cuda_graphs=true"]} if DEVICE.type == "cuda" else {}
    ways["compiled"] = ["trainer.compile=true", "trainer.cuda_graphs=true"]
    for way, changes in ways.items():
        show(f"{name}: eager (first) against {way}", eager, _alone(_ours, root, *keys, *changes)[0])


def steps(root, shrink=1, methods=tuple(SHAPES)):
    """The first row of each method is like for like: the baseline gets our precision and channels-last."""
    draw_frames(root, 1)
    precision = choose_precision(DEVICE)
    for method in methods:
        shape = (SHAPES[method][0], *(side // shrink for side in SHAPES[method][1:]))
        name = f"{method.upper()} step, {shape[0]}+{shape[0]} of {shape[1]}×{shape[2]}, {precision}"
        keys = f"experiment={method}_gta", f"crop=[{shape[1]},{shape[2]}]", *["prior=random"] * (method == "dap")
        (ours, peak), (tuned, tuned_peak) = _alone(_ours, root, *keys), _alone(_theirs, method, shape, True)
        show(f"{name}, against the same precision and channels-last", tuned, ours)
        show("Its peak memory", [tuned_peak], [peak], "GB")
        show(f"{name}, against the authors' float32", _alone(_theirs, method, shape, False)[0], ours)
        if DEVICE.type == "cuda":
            _show_faster_ways(name, ours, root, keys)
    if DEVICE.type != "cuda":
        unmeasured("Steps on a GPU", "there is none; `make gpu-check` measures them")


def small_steps(root):
    steps(root, shrink=2, methods=("dacs",))


def default_recipe(root):
    """A self-training step of the default recipe, and predicting with its model."""
    draw_frames(root, 1)
    _show_faster_ways("The default recipe's step", _alone(_ours, root, *DEFAULT)[0], root, DEFAULT)
    model = uda_seg.build_model("dinov2_s_detail", list("ab"), pretrained=False).eval().to(DEVICE)
    predictor = uda_seg.Predictor([(model, uda_seg.Framing(448))])
    image = torch.randint(256, (1, 3, 720, 1280), dtype=torch.uint8)

    def predict(dtype):
        model.autocast = dtype
        predictor.predict(image)

    plain, mixed = timings(partial(predict, None), partial(predict, PRECISIONS[choose_precision(DEVICE)]))
    show("Predicting 1280×720 with its model: float32 (first) against `precision=auto`", plain, mixed, "ms")


class Counter(TorchDispatchMode):
    """Counts the operators that would launch a kernel, and the casts among them."""

    def __init__(self):
        super().__init__()
        self.operators = self.casts = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators += not (operator.is_view or "empty" in operator.__name__ or operator.namespace != "aten")
        self.casts += operator is torch.ops.aten._to_copy.default
        return operator(*args, **(kwargs or {}))


def _count(root, acceleration, *keys):
    counter, step = Counter(), Method.training_step

    def counted(self, batch):
        if batch.step == 0:
            self.acceleration = acceleration(self._networks)
        with counter if batch.step == 1 else contextlib.nullcontext():
            step(self, batch)
        if batch.step == 1:
            raise Enough

    with mock.patch.object(Method, "training_step", counted):
        _fit(root, *keys, "trainer.precision=bf16-mixed", "crop=[28,28]", "batch_size=2")
    return counter


def operators(root):
    """The counts do not depend on the crop, nor, but for a few kernels, on the device."""
    draw_frames(root, 1, shrink=8)
    for name, keys in {"DACS step": ["experiment=dacs_gta"], "The default recipe's step": DEFAULT}.items():
        plain, ours = (_count(root, acceleration, *keys) for acceleration in (lambda _: Acceleration(), CastOnce))
        show(f"{name}: operators, against plain autocast", [plain.operators], [ours.operators], "")
        show("The casts among them", [plain.casts], [ours.casts], "")
