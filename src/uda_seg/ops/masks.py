"""Masks: which pixels ClassMix pastes, and which patches masked consistency hides."""

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.ops.losses import IGNORE


def class_areas(labels: Tensor, counted: Tensor | None = None) -> Tensor:
    """(N, 256): the `counted` pixels of each value in each label map. Unlike bincount, it does not wait for a GPU."""
    pixels = labels.flatten(1).long()
    ones = torch.ones_like(pixels) if counted is None else counted.flatten(1).long()
    return pixels.new_zeros(len(labels), IGNORE + 1).scatter_add_(1, pixels, ones)


def classmix_mask(labels: Tensor, priority: Tensor) -> Tensor:
    """True on the pixels of ⌈n/2⌉ of the n values in each label map (N, H, W), the ignore value included.

    The values with the lowest `priority` (N, 256) are taken, so uniform numbers give a uniform draw.
    """
    pixels = labels.flatten(1).long()
    present = torch.zeros_like(priority, dtype=torch.bool).scatter_(1, pixels, True)
    chosen = _first(priority, present, (present.sum(1, keepdim=True) + 1) // 2)
    return chosen.gather(1, pixels).view_as(labels)


def small_class_mask(labels: Tensor) -> Tensor:
    """True on the ⌈n/2⌉ smallest of the n classes in each label map (N, H, W), but never on a lone class."""
    pixels = labels.flatten(1).long()
    areas = class_areas(labels, labels != IGNORE)
    count = (areas > 0).sum(1, keepdim=True)
    chosen = _first(areas.float(), areas > 0, torch.minimum((count + 1) // 2, count - 1))
    return chosen.gather(1, pixels).view_as(labels)


def _first(priority: Tensor, present: Tensor, count: Tensor) -> Tensor:
    """True on the `count` present values with the lowest priority, in each row."""
    return priority.masked_fill(~present, torch.inf).argsort(stable=True).argsort() < count


def patch_mask(uniform: Tensor, share: float, size: tuple[int, int]) -> Tensor:
    """(N, 1, H, W), true in the cells of the grid `uniform` (N, h, w) that are hidden, each with chance `share`."""
    return F.interpolate(uniform[:, None], size, mode="nearest") < share
