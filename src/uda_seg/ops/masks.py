"""Random masks: which pixels ClassMix pastes, and which patches masked consistency hides."""

import torch
import torch.nn.functional as F
from torch import Tensor


def classmix_mask(labels: Tensor, priority: Tensor) -> Tensor:
    """True on the pixels of ⌈n/2⌉ of the n values in each label map (N, H, W), the ignore value included.

    The values with the lowest `priority` (N, 256) are taken, so uniform numbers give a uniform draw.
    """
    pixels = labels.flatten(1).long()
    present = torch.zeros_like(priority, dtype=torch.bool).scatter_(1, pixels, True)
    place = priority.masked_fill(~present, torch.inf).argsort(stable=True).argsort()
    chosen = place < (present.sum(1, keepdim=True) + 1) // 2
    return chosen.gather(1, pixels).view_as(labels)


def patch_mask(uniform: Tensor, share: float, size: tuple[int, int]) -> Tensor:
    """(N, 1, H, W), true in the cells of the grid `uniform` (N, h, w) that are hidden, each with chance `share`."""
    return F.interpolate(uniform[:, None], size, mode="nearest") < share
