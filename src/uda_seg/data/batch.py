"""What a training step receives. Images are uint8 (N, 3, H, W) and labels uint8 (N, H, W)."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from uda_seg import distributed
from uda_seg.errors import UserError


class SourceBatch(NamedTuple):
    images: Tensor
    labels: Tensor


class TargetBatch(NamedTuple):
    """There is no field for ground truth. The optional ones are filled for methods that need them.

    A method that also needs `balanced` gets every second crop by class-balanced sampling of the stored labels.
    """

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


def global_seed() -> int:
    """That of Lightning's `seed_everything`, or else 0."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def training_batch(loaded: Any, step: int) -> Batch:
    """What a DataLoader gave: a Batch, `(images, labels)`, or `{"source": (images, labels), "target": images}`."""
    if isinstance(loaded, Fault):
        raise UserError(loaded.message)
    if isinstance(loaded, Batch):
        return loaded
    parts = loaded if isinstance(loaded, Mapping) else {"source": loaded}
    (images, labels), target = parts["source"], parts.get("target")
    if images.dtype != torch.uint8 or images.ndim != 4 or labels.ndim != 3:
        raise UserError("A batch needs uint8 RGB images (N, 3, H, W) from 0 to 255, and labels (N, H, W).")
    if target is not None:
        crops = target if isinstance(target, Tensor) else target[0]  # whatever follows the images is never read
        if crops.shape != images.shape:
            raise UserError("A step needs equally many source and target crops of one size. Pass drop_last=True.")
        everywhere = torch.ones_like(labels, dtype=torch.bool)
        whole_image = torch.eye(2, 3, device=crops.device).expand(len(crops), 2, 3)
        target = TargetBatch(crops, labels.new_zeros(len(crops), 2), whole_image, everywhere, everywhere)
    source = SourceBatch(images, labels.to(torch.uint8))
    return Batch(global_seed(), step, distributed.rank() * len(images), source, target)
