"""Following what the model makes of the target, and undoing an adaptation that runs away."""

import sys
from typing import Any

import torch
from lightning import Callback, Trainer
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from uda_seg import distributed
from uda_seg.analysis.collapse import collapsed, runaways
from uda_seg.data.classes import palette
from uda_seg.data.listing import spread
from uda_seg.data.overlays import overlay
from uda_seg.data.pool import Pool
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError
from uda_seg.inference.predictor import Predictor, load
from uda_seg.methods.base import Method
from uda_seg.reporting.sheets import save, sheet
from uda_seg.store import checkpoint
from uda_seg.store.run_folder import RunFolder

PROBED_IMAGES, PICTURED_CHANGES = 12, 3


class Probe:
    """A model's masks of a few images, with each class's share of them and its mean confidence."""

    def __init__(self, predictor: Predictor, images: list[Tensor]) -> None:
        self.masks, classes = [], len(predictor.classes)
        areas, certainty = torch.zeros(2, classes, dtype=torch.float64)
        for image in images:
            labels, confidence = predictor.segment(image, confidence=True)
            assert confidence is not None
            self.masks.append(mask := labels[0].cpu())
            areas += mask.flatten().bincount(minlength=classes)
            certainty += mask.flatten().bincount(confidence.cpu().flatten().double(), classes)
        self.shares: list[float] = (areas / areas.sum()).tolist()
        self.confidences: list[float] = (certainty / areas.clamp(min=1)).tolist()


class TargetMonitor(Callback):
    """At each of `steps`, takes each class's share of a few target images.

    Where self-training begins after `start` steps, the shares are compared with those of the model from before. If one
    has moved by more than the `guard` allows, the run goes back to that model, and goes on with the source alone.
    """

    def __init__(
        self, folder: RunFolder, steps: list[int], target: Pool | None, start: int | None, guard: float
    ) -> None:
        self.folder, self.target, self.start, self.guard = folder, target, start, guard
        self.steps = [step for step in steps if step > (start or 0)]
        self.samples = spread(target.samples, PROBED_IMAGES) if target else []
        self.shares: dict[int, list[float]] = {}
        self.alarms: list[str] = []
        self.undone: str | None = None  # what the guard did
        self._before: Probe | None = None
        self._latest: Probe | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"shares": self.shares, "alarms": self.alarms, "undone": self.undone}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shares, self.alarms, self.undone = state["shares"], state["alarms"], state.get("undone")

    def on_train_start(self, trainer: Trainer, method: Any) -> None:
        method.has_stopped_adapting = bool(self.undone)

    def on_train_batch_end(self, trainer: Trainer, method: Any, *_: Any) -> None:
        if trainer.global_step not in self.steps or not self.samples:
            return
        row, drift = distributed.on_rank_zero(lambda: self._look(method))
        method.log_row(row)
        if drift:
            checkpoint.load_weights(method.model, checkpoint.read(self.folder.unadapted))
            method.has_stopped_adapting, self._latest = True, None
            self.undone = (
                f"{drift} At step {trainer.global_step} the run went back to {self.folder.unadapted}, and has not used "
                "the target since. A few labels show which is right: see `uda-seg suggest`. guard=0 lets it go on."
            )
            self._announce([self.undone], trainer.global_step)

    def conclude(self, predictor: Predictor) -> dict[str, Any]:
        """The final shares, beside those from before adaptation. It pictures where the two models differ most."""
        if not self.samples:
            return {}
        after = self._latest or self._probe(predictor)
        found = {"predicted_share": dict(zip(predictor.classes, after.shares, strict=True))}
        if before := self._unadapted(predictor.device):
            found["predicted_share_before"] = dict(zip(predictor.classes, before.shares, strict=True))
            self._picture_changes(before, after, predictor.classes)
        return found

    def _look(self, method: Method) -> tuple[dict[str, float], str | None]:
        """The shares to log, and a sentence about a drift to undo."""
        step, classes = method.global_step, method.model.classes
        try:
            self._latest = now = self._probe(method.predictor().eval())
            before = self._unadapted(method.device)
        except UserError:  # the stream reports a bad file
            self._latest = None
            return {}, None
        finally:
            method.model.train()
        self.shares[step], drift = now.shares, None
        if before and self.guard and not self.undone:
            drift = " ".join(
                f"The class '{classes[index]}' went from {before.shares[index]:.1%} of the target to "
                f"{now.shares[index]:.1%}."
                for index in runaways(before.shares, before.confidences, now.shares, self.guard)
            )
        if drift:
            self.shares = {}  # they are not this model's any more
        self.alarms = [
            f"The class '{classes[index]}' has collapsed: from {self.shares[healthy][index]:.2%} of the target to "
            f"{now.shares[index]:.2%}. The last healthy snapshot is {self.folder.snapshot(healthy)}."
            for index, healthy in collapsed(self.shares).items()
        ]
        self._announce(self.alarms, step)
        return {f"predicted_share/{name}": share for name, share in zip(classes, now.shares, strict=True)}, drift

    def _unadapted(self, device: torch.device) -> Probe | None:
        if self._before is None and self.start and self.folder.unadapted.exists():
            self._before = self._probe(load(self.folder.unadapted, device))
        return self._before

    def _probe(self, predictor: Predictor) -> Probe:
        assert self.target is not None
        return Probe(predictor, [as_batch(self.target.image(sample)) for sample in self.samples])

    def _announce(self, alarms: list[str], step: int) -> None:
        for alarm in alarms if distributed.rank() == 0 else ():
            tqdm.write(f"ALARM at step {step}. {alarm}", file=sys.stderr)

    def _picture_changes(self, before: Probe, after: Probe, classes: tuple[str, ...]) -> None:
        assert self.target is not None
        changed = [(old != new).float().mean().item() for old, new in zip(before.masks, after.masks, strict=True)]
        rows, colours = [], palette(classes)
        for index in sorted(range(len(changed)), key=lambda index: -changed[index])[:PICTURED_CHANGES]:
            pixels = self.target.image(self.samples[index])
            rows.append(
                {
                    self.samples[index].name[-36:]: Image.fromarray(pixels),
                    "before adapting": overlay(pixels, before.masks[index].numpy(), colours),
                    f"after: {changed[index]:.1%} changed": overlay(pixels, after.masks[index].numpy(), colours),
                }
            )
        save(sheet(rows, classes), self.folder.changes)
