"""The base of all methods, with the parts that any of them may use."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uda_seg.data.batch import Batch, TargetBatch
from uda_seg.errors import require_choice, require_count, require_range
from uda_seg.methods.engine import Losses
from uda_seg.methods.passes import Pass, Supervision
from uda_seg.methods.scored import ScoredEngine
from uda_seg.methods.teacher import MeanTeacher
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.fourier import WINDOWS, fourier_transfer
from uda_seg.ops.losses import IGNORE, cross_entropy, dice_loss, mean_over
from uda_seg.ops.masks import patch_mask
from uda_seg.ops.photometric import Distortion
from uda_seg.ops.schedules import Constant, Schedule

WAITING_MOMENTUM = 0.97  # until self-training starts, the teacher keeps up with a student that still learns fast


class Method(ScoredEngine):
    """A subclass writes `passes`. These parts work with each one:

    - `beta` restyles the source with the target's amplitudes, in a square or rectangular `window`.
    - `masking` is the share of `mask_patch`-sized patches hidden in one more pass over the target (MIC).
    - `dice` is the weight of a Dice loss beside each cross-entropy. It counts a small class as much as a large one.
    - `losses` are modules that get each supervised `Pass`, and return a scalar or None.
    - `source_distortion` augments the source; `distortion` is for the mixed and the masked images.
    """

    self_trains = False

    def __init__(
        self,
        model: Segmenter,
        *,
        beta: Schedule | float = 0.0,
        window: str = "square",
        masking: float = 0.0,
        mask_patch: int = 32,
        dice: float = 0.0,
        losses: Mapping[str, nn.Module] | Sequence[nn.Module] | None = None,
        teacher: MeanTeacher | None = None,
        distortion: Distortion | None = None,
        source_distortion: Distortion | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        require_choice("method.window", window, WINDOWS)
        require_range("method.masking", masking, 0, 1)
        require_count("method.mask_patch", mask_patch)
        require_range("method.dice", dice, 0)
        self.beta, self.window = beta if callable(beta) else Constant(beta), window
        self.masking, self.mask_patch, self.dice = masking, mask_patch, dice
        self.distortion, self.source_distortion = distortion or Distortion(), source_distortion
        named = losses if isinstance(losses, Mapping) else {type(loss).__name__.lower(): loss for loss in losses or ()}
        self.losses = nn.ModuleDict(named)
        self.teacher = teacher or MeanTeacher()
        self.has_teacher = self.self_trains or masking > 0
        if self.has_teacher:
            self.teacher.attach(model)
        self.panels: dict[str, tuple[Tensor, Tensor]] = {}  # an image and its labels, for each pass of the last step
        self._pseudo_labels: Supervision | None = None

    @property
    def needs(self) -> frozenset[str]:
        """What the batches must hold besides the source: see `TargetBatch`."""
        return frozenset({"target"} if self.has_teacher or self.beta != Constant(0) else ())

    def passes(self, batch: Batch) -> Iterator[Losses]:
        """The method's algorithm."""
        raise NotImplementedError

    def all_losses(self, batch: Batch) -> Iterator[Losses]:
        self._pseudo_labels = None
        yield from self.passes(batch)
        if self.masking and self.is_self_training:
            yield from self.masked_consistency(target_of(batch))

    def student(self, name: str, images: Tensor, supervision: Supervision) -> Iterator[Pass]:
        """Runs the student on each accumulated piece of the images."""
        self.panels[name] = images[0], supervision.labels[0]
        size = len(images) // self.accumulate
        for rows in (slice(first, first + size) for first in range(0, len(images), size)):
            yield Pass(name, rows, images[rows], self.model(images[rows]), self.model.align_corners, supervision)

    def supervised(self, seen: Pass) -> dict[str, Tensor]:
        """The cross-entropy of a pass, its Dice loss, and each of `losses` that acts on it."""
        extra = {f"{seen.name}_{name}": loss(seen) for name, loss in self.losses.items()}
        terms = {seen.name: cross_entropy(seen.logits, seen.labels, seen.weights)}
        if self.dice:
            terms[f"{seen.name}_dice"] = self.dice * dice_loss(seen.logits, seen.labels, seen.weights)
        return terms | {name: value for name, value in extra.items() if value is not None}

    def restyled(self, batch: Batch) -> Tensor:
        """The source images in the target's style."""
        images, beta = batch.source.images, self.beta(self.progress, self.draws.per_batch("beta"))
        self.note("schedule/beta", beta)
        if beta == 0:
            return images.float()
        self.panels["original"], target = (images[0], batch.source.labels[0]), target_of(batch)
        return fourier_transfer(images, target.images if target.style is None else target.style, beta, self.window)

    def source_passes(self, images: Tensor, labels: Tensor) -> Iterator[Pass]:
        if self.source_distortion:
            images = self.source_distortion(images, self.draws, "source")
        return self.student("source", images, Supervision(labels, mean_over(labels != IGNORE)))

    @property
    def is_self_training(self) -> bool:
        return self.progress >= self.teacher.start

    def pseudo_labels(self, target: TargetBatch) -> Supervision:
        """The teacher's, which are made once per step."""
        if self._pseudo_labels is None:
            self._pseudo_labels, confidence = self.teacher.label(target)
            self.observe(target, self._pseudo_labels.labels, confidence)
        return self._pseudo_labels

    def observe(self, target: TargetBatch, labels: Tensor, confidence: Tensor) -> None:
        """Logs what the target is taken for."""
        self.panels["target"] = target.images[0], labels[0]
        self.note("pseudo_labels/confidence", confidence.mean())
        sparse = labels[:, ::4, ::4].flatten().long()
        counts = torch.zeros(IGNORE + 1, device=self.device).index_add_(
            0, sparse, torch.ones_like(sparse, dtype=torch.float32)
        )
        self.note("pseudo_label_share", counts[: len(self.model.classes)] / len(sparse))

    def masked_consistency(self, target: TargetBatch) -> Iterator[Losses]:
        """The student labels a target image with holes as the teacher labels the whole one."""
        height, width = target.images.shape[2:]
        grid = self.draws.per_image("holes", *(max(1, round(side / self.mask_patch)) for side in (height, width)))
        images = self.distortion(target.images.float(), self.draws, "masked")
        images = torch.where(patch_mask(grid, self.masking, (height, width)), self.model.mean, images)
        yield from map(self.supervised, self.student("masked", images, self.pseudo_labels(target)))

    def after_step(self) -> None:
        if self.has_teacher:
            momentum = min(1 - 1 / (self.draws.step + 1), self.teacher.momentum)
            self.teacher.follow(self.model, momentum if self.is_self_training else min(momentum, WAITING_MOMENTUM))

    def statistics(self) -> dict[str, float]:
        reporting = {name: loss.statistics for name, loss in self.losses.items() if hasattr(loss, "statistics")}
        return {f"{name}/{key}": value for name, report in reporting.items() for key, value in report().items()}  # type: ignore[operator]


def target_of(batch: Batch) -> TargetBatch:
    assert batch.target is not None, "a method that reads the target must list it in `needs`"
    return batch.target
