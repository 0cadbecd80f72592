"""What a training step receives. Images are uint8 (N, 3, H, W) and labels uint8 (N, H, W)."""

from typing import NamedTuple

from torch import Tensor


class SourceBatch(NamedTuple):
    images: Tensor
    labels: Tensor


class TargetBatch(NamedTuple):
    """There is no field for ground truth. The optional ones are filled for methods that need them."""

    images: Tensor
    ids: Tensor  # (N, 2): the folder, and the image's index in it
    theta: Tensor  # (N, 2, 3): from the crop's coordinates to the whole image's
    valid: Tensor  # false on padding
    trusted: Tensor  # false on padding and in the domain's margins
    hard_labels: Tensor | None = None  # stored pseudo-labels of the crop
    soft_labels: Tensor | None = None  # stored probabilities (N, C, h, w) of the whole image
    style: Tensor | None = None  # crops of other target images
    whole: Tensor | None = None
    strong: Tensor | None = None  # ProDA's strong view of the crop
    strong_valid: Tensor | None = None
    strong_theta: Tensor | None = None  # from the strong view's coordinates to the crop's


class Batch(NamedTuple):
    """One rank's part of a step: the slots of the global batch from `first_slot` on."""

    seed: int
    step: int
    first_slot: int
    source: SourceBatch
    target: TargetBatch | None


class Fault(NamedTuple):
    """Stands in for a batch that could not be read, so that the run can save before it stops."""

    message: str
