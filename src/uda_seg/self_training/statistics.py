"""Running statistics of the target that refiners share. All of them span the ranks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.self_training.seen import Seen

MEMORY = 0.98  # so a statistic rests on about the last 50 batches


def accumulate(past: Tensor, new: Tensor) -> Tensor:
    """Adds all ranks' values to a sum that forgets, in place."""
    return past.mul_(MEMORY).add_(distributed.all_reduce(new.contiguous()))


def cell_shares(probabilities: Tensor, seen: Seen) -> Tensor:
    """(N, C, h, w): each class's share of each cell of the features. Invalid pixels count for no class."""
    height, width = seen.features.shape[2:]
    return F.adaptive_avg_pool2d(probabilities * seen.valid[:, None], (height, width))


class ClassWidths(nn.Module):
    """Tells which classes are wide: their probabilities keep over half of their mean square in the cells' means."""

    energies: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("energies", torch.zeros(2, classes))

    def forward(self, probabilities: Tensor, seen: Seen) -> Tensor:
        maps = cell_shares(probabilities, seen), probabilities * seen.valid[:, None]
        coarse, fine = accumulate(self.energies, torch.stack([each.square().mean((2, 3)).sum(0) for each in maps]))
        return coarse > fine / 2
