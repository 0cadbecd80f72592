"""Callbacks that show how a run is doing."""

import sys
import time
from contextlib import suppress
from typing import Any

import psutil
import torch
from lightning import Callback, Trainer
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from uda_seg import distributed
from uda_seg.analysis.collapse import collapsed
from uda_seg.data.classes import palette
from uda_seg.data.listing import spread
from uda_seg.data.overlays import overlay
from uda_seg.data.pool import Pool
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor, load
from uda_seg.ops.resize import nearest
from uda_seg.reporting.loggers import Wandb
from uda_seg.reporting.sheets import as_pixels, save, sheet
from uda_seg.store.run_folder import RunFolder

PROBED_IMAGES, PICTURED_CHANGES = 12, 3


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


class TargetMonitor(Callback):
    """Follows each class's share of a few target images, at each of `steps` and at the end."""

    def __init__(self, folder: RunFolder, steps: list[int], target: Pool | None, start: int | None) -> None:
        self.folder, self.steps, self.target, self.start = folder, steps, target, start
        self.samples = spread(target.samples, PROBED_IMAGES) if target else []
        self.shares: dict[int, list[float]] = {}
        self.alarms: list[str] = []

    def state_dict(self) -> dict[str, Any]:
        return {"shares": self.shares, "alarms": self.alarms}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shares, self.alarms = state["shares"], state["alarms"]

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        if trainer.global_step not in self.steps or distributed.rank() or not self.samples:
            return
        try:
            shares = self._note(self._predict(method.predictor().eval()), method.model.classes, trainer.global_step)
        except UserError:  # the stream reports a bad file
            return
        finally:
            method.model.train()
        method.log_row({f"predicted_share/{name}": share for name, share in shares.items()})

    def conclude(self, predictor: Predictor, step: int) -> dict[str, Any]:
        """The final shares, beside those from before adaptation. It pictures where the two models differ most."""
        if not self.samples:
            return {}
        after, classes = self._predict(predictor), predictor.classes
        found = {"predicted_share": self._note(after, classes, step)}
        if self.start and self.folder.unadapted.exists():
            before = self._predict(load(self.folder.unadapted, predictor.device))
            found["predicted_share_before"] = _shares(before, classes)
            self._picture_changes(before, after, classes)
        return found

    def _predict(self, predictor: Predictor) -> list[Tensor]:
        assert self.target is not None
        return [predictor.segment(as_batch(self.target.image(sample))).labels[0].cpu() for sample in self.samples]

    def _note(self, masks: list[Tensor], classes: tuple[str, ...], step: int) -> dict[str, float]:
        shares = _shares(masks, classes)
        self.shares[step] = list(shares.values())
        self.alarms = [
            f"The class '{classes[index]}' has collapsed: from {self.shares[healthy][index]:.2%} of the target to "
            f"{self.shares[step][index]:.2%}. The last healthy snapshot is {self.folder.snapshot(healthy)}."
            for index, healthy in collapsed(self.shares).items()
        ]
        for alarm in self.alarms:
            tqdm.write(f"ALARM at step {step}. {alarm}", file=sys.stderr)
        return shares

    def _picture_changes(self, before: list[Tensor], after: list[Tensor], classes: tuple[str, ...]) -> None:
        assert self.target is not None
        changed = [(old != new).float().mean().item() for old, new in zip(before, after, strict=True)]
        rows, colours = [], palette(classes)
        for index in sorted(range(len(changed)), key=lambda index: -changed[index])[:PICTURED_CHANGES]:
            pixels = self.target.image(self.samples[index])
            rows.append(
                {
                    self.samples[index].name[-36:]: Image.fromarray(pixels),
                    "before adapting": overlay(pixels, before[index].numpy(), colours),
                    f"after: {changed[index]:.1%} changed": overlay(pixels, after[index].numpy(), colours),
                }
            )
        save(sheet(rows, classes), self.folder.changes)


def _shares(masks: list[Tensor], classes: tuple[str, ...]) -> dict[str, float]:
    labels = torch.cat([mask.flatten() for mask in masks])
    return dict(zip(classes, (labels.bincount(minlength=len(classes)) / len(labels)).tolist(), strict=True))
