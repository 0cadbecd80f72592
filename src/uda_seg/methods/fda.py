"""Fourier Domain Adaptation (Yang and Soatto, CVPR 2020)."""

from collections.abc import Iterator
from typing import Annotated, Any

import torch

from uda_seg.data.batch import Batch
from uda_seg.errors import require_count, require_range
from uda_seg.keys import ActsIf
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.passes import Losses, unlabelled
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, charbonnier_entropy, mean_over
from uda_seg.ops.resize import nearest
from uda_seg.ops.schedules import Schedule
from uda_seg.self_training.seen import Supervision

IF_WEIGHTED = ActsIf(lambda method, _: method.entropy_weight, "method.entropy_weight is 0.")


class FDA(Method):
    """L = CE(restyled source) + λ·entropy(target), and with `self_training` CE(stored pseudo-labels) too."""

    def __init__(
        self,
        model: Segmenter,
        *,
        beta: Schedule | float = 0.01,
        entropy_weight: float = 0.005,
        entropy_start: Annotated[int, IF_WEIGHTED] = 0,
        eta: Annotated[float, IF_WEIGHTED] = 2.0,
        normalised_entropy: Annotated[bool, IF_WEIGHTED] = True,
        self_training: bool = False,
        **parts: Any,
    ) -> None:
        super().__init__(model, beta=beta, **parts)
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
        labels = target.hard_labels
        supervision = unlabelled(target) if labels is None else Supervision(labels, mean_over(labels != IGNORE))
        weight = self.entropy_weight * (self.draws.step >= self.entropy_start)
        # The target passes even while no loss reads it, since it feeds the running statistics.
        for seen in self.student("target", target.images, supervision):
            with torch.set_grad_enabled(bool(weight)):
                logits = seen.output.logits
                valid = mean_over(nearest(target.valid, logits.shape[2:]))[seen.rows]
                entropy = weight * charbonnier_entropy(logits, valid, self.eta, self.normalised_entropy)
            if seen.rows.start == 0:
                probabilities = logits.detach().softmax(1)
                self.log_target(target, probabilities.max(1).indices.to(torch.uint8), probabilities)
            yield {"entropy": entropy} | (self.supervised(seen) if self.self_training else self.extra_losses(seen))

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source", "target"} if keys.self_training else {"source"}
