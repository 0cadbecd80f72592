"""What refiners and the confidence rule are given, and what they give."""

from typing import NamedTuple

from torch import Tensor

from uda_seg.ops.resize import bilinear


class Seen(NamedTuple):
    """The target crops of one step, as the teacher saw them."""

    images: Tensor  # uint8 (N, 3, H, W)
    features: Tensor  # (N, D, h, w): the backbone's deepest map
    valid: Tensor  # (N, H, W): false on padding and in the target's margins
    probabilities: Tensor  # (N, C, H, W), before any refiner
    align_corners: bool = False

    def resize(self, maps: Tensor) -> Tensor:
        """Brings maps from the features' grid to that of the probabilities."""
        return bilinear(maps.contiguous(), self.valid.shape[1:], self.align_corners)


class Supervision(NamedTuple):
    """What some images should be segmented as. All are (N, H, W)."""

    labels: Tensor  # uint8, with 255 where there is nothing to learn
    weights: Tensor  # each pixel's factor in the mean over all pixels
    mix_mask: Tensor | None = None  # true where ClassMix pasted the source
