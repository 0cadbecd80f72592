"""What a loss is given, and what a method yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from uda_seg.data.batch import TargetBatch
from uda_seg.models.segmenter import Output
from uda_seg.ops.losses import IGNORE, mean_over
from uda_seg.ops.resize import bilinear
from uda_seg.self_training.seen import Supervision

Losses = Mapping[str, Tensor]


def unlabelled(target: TargetBatch) -> Supervision:
    """No labels, and weights that make a loss without labels the mean over what is no padding."""
    return Supervision(torch.full_like(target.valid, IGNORE, dtype=torch.uint8), mean_over(target.valid))


@dataclass
class Pass:
    """The student's forward pass over the `rows` of a batch: all of them, unless gradients are accumulated.

    `name` is `source`, `mixed`, `masked`, `target` or `strong`. `whole` supervises the rank's whole batch.
    """

    name: str
    rows: slice
    images: Tensor
    output: Output
    align_corners: bool
    whole: Supervision
    _logits: Tensor | None = field(default=None, init=False, repr=False)

    @property
    def features(self) -> Tensor:
        """The backbone's deepest map (N, D, h, w), in the precision of training."""
        return self.output.features

    @property
    def logits(self) -> Tensor:
        """Float32 (N, C, H, W), at the size of the labels. `output.logits` are the head's own."""
        if self._logits is None:
            self._logits = bilinear(self.output.logits.contiguous(), self.whole.labels.shape[1:], self.align_corners)
        return self._logits

    @property
    def labels(self) -> Tensor:
        return self.whole.labels[self.rows]

    @property
    def weights(self) -> Tensor:
        return self.whole.weights[self.rows]

    @property
    def mix_mask(self) -> Tensor | None:
        return None if self.whole.mix_mask is None else self.whole.mix_mask[self.rows]
