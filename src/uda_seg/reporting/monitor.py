"""Callbacks that show how a run is doing."""

import sys
import time
from contextlib import suppress
from typing import Any

import psutil
import torch
from lightning import Callback, Trainer
from PIL import Image
from tqdm import tqdm

from uda_seg import distributed
from uda_seg.analysis.collapse import collapsed
from uda_seg.data.classes import palette
from uda_seg.data.listing import spread
from uda_seg.data.overlays import overlay
from uda_seg.data.pool import Pool
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.methods.base import Method
from uda_seg.ops.resize import nearest
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.sheets import as_pixels, save, sheet
from uda_seg.store.run_folder import RunFolder

PROBED_IMAGES = 12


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
        method.publish(row)


class Watch(Callback):
    """At each of `steps`, pictures what the student saw, and looks for classes that vanish from the target."""

    def __init__(self, folder: RunFolder, steps: list[int], target: Pool | None) -> None:
        self.folder, self.steps, self.target = folder, steps, target
        self.shares: dict[int, list[float]] = {}
        self.alarms: list[str] = []

    def state_dict(self) -> dict[str, Any]:
        return {"shares": self.shares, "alarms": self.alarms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shares, self.alarms = state["shares"], state["alarms"]

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        if trainer.global_step in self.steps and distributed.rank() == 0:
            with suppress(OSError, UserError):  # the next save reports a full disk, and the stream a bad file
                self._picture(method)
                self._probe(method)

    def _picture(self, method: Method) -> None:
        panels = {
            name: (as_pixels(image), nearest(labels[None], image.shape[1:])[0].cpu().numpy())
            for name, (image, labels) in method.panels.items()
        }
        if "original" in panels:
            panels = {"source": panels.pop("original"), "restyled": panels.pop("source"), **panels}
        classes, step = method.model.classes, method.global_step
        images = {name: Image.fromarray(pixels) for name, (pixels, _) in panels.items()}
        labels = {f"{name}: labels": overlay(*panel, palette(classes)) for name, panel in panels.items()}
        save(sheet([images, labels], classes), self.folder.pictures / f"step_{step:06d}.png")
        for logger in method.loggers:
            if isinstance(logger, Wandb):
                logger.log_panels(panels, classes, step)

    def _probe(self, method: Method) -> None:
        if self.target is None:
            return
        images = [as_batch(self.target.image(sample)) for sample in spread(self.target.samples, PROBED_IMAGES)]
        classes, predictor = method.model.classes, method.predictor().eval()
        labels = torch.cat([predictor.segment(image).labels.flatten() for image in images])
        method.model.train()
        shares = self.shares[method.global_step] = (labels.bincount(minlength=len(classes)) / len(labels)).tolist()
        method.publish({f"predicted_share/{name}": share for name, share in zip(classes, shares, strict=True)})
        self.alarms = [
            f"The class '{classes[index]}' has collapsed: from {self.shares[step][index]:.2%} of the target to "
            f"{shares[index]:.2%}. The last healthy snapshot is {self.folder.snapshot(step)}."
            for index, step in collapsed(self.shares).items()
        ]
        for alarm in self.alarms:
            tqdm.write(f"ALARM at step {method.global_step}. {alarm}", file=sys.stderr)
