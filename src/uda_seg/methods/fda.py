"""Fourier Domain Adaptation (Yang and Soatto, CVPR 2020)."""

from collections.abc import Iterator
from typing import Any

import torch

from uda_seg.data.batch import Batch
from uda_seg.errors import require_count, require_range
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.engine import Losses
from uda_seg.methods.passes import Supervision
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, charbonnier_entropy, mean_over
from uda_seg.ops.resize import nearest
from uda_seg.ops.schedules import Schedule


class FDA(Method):
    """L = CE(restyled source) + λ·entropy(target), and with `self_training` CE(stored pseudo-labels) too."""

    def __init__(
        self,
        model: Segmenter,
        *,
        beta: Schedule | float = 0.01,
        entropy_weight: float = 0.005,
        entropy_start: int = 0,
        eta: float = 2.0,
        normalised_entropy: bool = True,
        self_training: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(model, beta=beta, **options)
        require_range("method.entropy_weight", entropy_weight, 0)
        require_range("method.eta", eta, 0)
        require_count("method.entropy_start", entropy_start, 0)
        self.entropy_weight, self.entropy_start, self.eta = entropy_weight, entropy_start, eta
        self.normalised_entropy, self.self_training = normalised_entropy, self_training

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"target", "hard", "style"} if self.self_training else {"target"})

    def passes(self, batch: Batch) -> Iterator[Losses]:
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))

        target = target_of(batch)
        labels = torch.full_like(batch.source.labels, IGNORE) if target.hard_labels is None else target.hard_labels
        weight = self.entropy_weight * (self.draws.step >= self.entropy_start)
        # The target passes even while no loss reads it, since it feeds the running statistics.
        for seen in self.student("target", target.images, Supervision(labels, mean_over(labels != IGNORE))):
            with torch.set_grad_enabled(bool(weight)):
                logits = seen.output.logits
                valid = mean_over(nearest(target.valid, logits.shape[2:]))[seen.rows]
                entropy = weight * charbonnier_entropy(logits, valid, self.eta, self.normalised_entropy)
            if seen.rows.start == 0:
                confidence, predicted = logits.detach().softmax(1).max(1)
                self.observe(target, predicted.to(torch.uint8), confidence)
            yield {"entropy": entropy} | (self.supervised(seen) if self.self_training else {})
