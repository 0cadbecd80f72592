"""Callbacks that show how a run is doing."""

import time
from contextlib import suppress
from typing import Any

import psutil
import torch
from lightning import Callback, Trainer
from PIL import Image

from uda_seg import distributed
from uda_seg.data.classes import palette
from uda_seg.data.overlays import overlay
from uda_seg.ops.resize import nearest
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.sheets import as_pixels, save, sheet
from uda_seg.store.run_folder import RunFolder


class Throughput(Callback):
    """Logs steps per second and memory."""

    def on_train_start(self, trainer: Trainer, _: Any) -> None:
        self.since = trainer.global_step, time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        if not method.is_logging_step:
            return
        (step, start), self.since = self.since, (trainer.global_step, time.perf_counter())
        row = {"speed/steps_per_second": (self.since[0] - step) / (self.since[1] - start)}
        row["speed/memory_gb"] = psutil.Process().memory_info().rss / 1e9
        if method.device.type == "cuda":
            row["speed/gpu_memory_gb"] = torch.cuda.max_memory_allocated(method.device) / 1e9
        method.log_row(row)


class Pictures(Callback):
    """At each of `steps`, pictures what the student saw."""

    def __init__(self, folder: RunFolder, steps: list[int]) -> None:
        self.folder, self.steps = folder, steps

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        if trainer.global_step not in self.steps or distributed.rank() or not method.panels:
            return
        panels = {
            name: (as_pixels(image), nearest(labels[None], image.shape[1:])[0].cpu().numpy())
            for name, (image, labels) in method.panels.items()
        }
        if {"original", "source"} <= panels.keys():
            panels = {"source": panels.pop("original"), "restyled": panels.pop("source"), **panels}
        classes, step = method.model.classes, trainer.global_step
        images = {name: Image.fromarray(pixels) for name, (pixels, _) in panels.items()}
        labels = {f"{name}: labels": overlay(*panel, palette(classes)) for name, panel in panels.items()}
        with suppress(OSError):  # the next save reports a full disk
            save(sheet([images, labels], classes), self.folder.picture(step))
        for logger in method.loggers:
            if isinstance(logger, Wandb):
                logger.log_panels(panels, classes, step)
