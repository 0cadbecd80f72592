"""The mean teacher: an exponential moving average (EMA) of the student."""

import copy
from bisect import bisect_left
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from uda_seg.errors import require_range
from uda_seg.keys import ActsIf
from uda_seg.models.segmenter import Output, Segmenter

AUTO_START, LEAST_STEPS = 0.55, 200  # a teacher that has not learned the source does harm
IF_IT_LABELS = ActsIf(lambda _, run: run.kind.teacher_labels, "This method's teacher gives features, and no labels.")


class MeanTeacher(nn.Module):
    """An EMA of the student's parameters. Its batch norms use batch statistics, as the student's do.

    With `mirror` it gives the mean of the image's and its mirror image's probabilities. Self-training begins at
    `start`, a share of the run. `auto` is 55%, or later where that would be before step 200. Of the steps from there
    on, the last share `tail` has no pseudo-labels, so that the source corrects errors that they have confirmed.
    """

    network: Segmenter

    def __init__(
        self,
        momentum: float = 0.99,
        *,
        mirror: Annotated[bool, IF_IT_LABELS] = False,
        start: Annotated[float | Literal["auto"], IF_IT_LABELS] = 0.0,
        tail: Annotated[float, IF_IT_LABELS] = 0.0,
    ) -> None:
        super().__init__()
        require_range("method.teacher.momentum", momentum, 0, 1)
        if start != "auto":
            require_range("method.teacher.start", start, 0, 1)
        require_range("method.teacher.tail", tail, 0, 1)
        self.momentum, self.mirror, self.start, self.tail = momentum, mirror, start, tail

    def attach(self, student: Segmenter, dropout: bool = False) -> None:
        """Starts as a copy of the student, by default without its dropout and stochastic depth."""
        self.network = copy.deepcopy(student).requires_grad_(False)
        for module in () if dropout else self.network.modules():
            if isinstance(module, _DropoutNd):
                module.p = 0.0
            elif hasattr(module, "drop_prob"):
                module.drop_prob = 0.0  # type: ignore[assignment]

    def forward(self, images: Tensor) -> tuple[Tensor, Output]:
        """Probabilities (N, C, H, W) at the images' size, and the network's output."""
        probabilities, output = self._predict(images)
        if self.mirror:
            mirrored, _ = self._predict(images.flip(3))
            probabilities = probabilities.add_(mirrored.flip(3)).div_(2)
        return probabilities, output

    def has_started(self, step: int, steps: int) -> bool:
        progress = step / max(1, steps - 1)
        if self.start == "auto":
            return progress >= AUTO_START and step >= min(LEAST_STEPS, steps - 1)
        return progress >= self.start

    def labelling_steps(self, steps: int) -> range:
        """Those of a run's `steps` that train on pseudo-labels."""
        first = bisect_left(range(steps), True, key=lambda step: self.has_started(step, steps))
        return range(first, steps - int(self.tail * (steps - first)))

    def momentum_at(self, step: int, steps: int) -> float:
        """It ramps up, so that the first steps are a plain mean. Until self-training, the teacher is the student."""
        return min(1 - 1 / (step + 1), self.momentum) if self.has_started(step, steps) else 0.0

    @torch.no_grad()
    def update(self, student: Segmenter, momentum: float) -> None:
        """One EMA step."""
        pairs = zip(self.network.parameters(), student.parameters(), strict=True)
        averages, trained = zip(*((own, other) for own, other in pairs if other.requires_grad), strict=True)
        torch._foreach_lerp_(averages, trained, 1 - momentum)

    def _predict(self, images: Tensor) -> tuple[Tensor, Output]:
        output = self.network(images)
        logits = self.network.resize(output.logits.contiguous(), images.shape[2:])
        return logits.softmax(1), output
