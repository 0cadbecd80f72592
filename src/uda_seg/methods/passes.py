"""What a loss is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from uda_seg.models.segmenter import Output
from uda_seg.ops.resize import bilinear


class Supervision(NamedTuple):
    """What some images should be segmented as. All are (N, H, W)."""

    labels: Tensor  # uint8, with 255 where there is nothing to learn
    weights: Tensor  # each pixel's factor in the mean over all pixels
    mix_mask: Tensor | None = None  # true where ClassMix pasted the source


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

    @property
    def features(self) -> Tensor:
        """The backbone's deepest map (N, D, h, w), in the precision of training."""
        return self.output.features

    @cached_property
    def logits(self) -> Tensor:
        """Float32 (N, C, H, W), at the size of the labels. `output.logits` are the head's own."""
        return bilinear(self.output.logits.contiguous(), self.whole.labels.shape[1:], self.align_corners)

    @property
    def labels(self) -> Tensor:
        return self.whole.labels[self.rows]

    @property
    def weights(self) -> Tensor:
        return self.whole.weights[self.rows]

    @property
    def mix_mask(self) -> Tensor | None:
        return None if self.whole.mix_mask is None else self.whole.mix_mask[self.rows]
