"""A second opinion on pseudo-labels, from where each class lies among the target's own features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.ops.losses import squared_distances

MEMORY = 0.98  # so the centres rest on about the last 50 batches


class ClassCentres(nn.Module):
    """Each class's mean among the unit vectors that point from the mean of all features to each one.

    A classifier leans on whatever tells the classes apart in the source, colour included. The nearest
    centre follows what varies most in the target, so the two err in different places.

    A class that is much thinner than the features' cells gets no vote, which would widen it to whole cells.
    """

    cells: Tensor
    feature_sum: Tensor
    direction_sums: Tensor
    energies: Tensor

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("cells", torch.zeros(classes))
        self.register_buffer("feature_sum", torch.zeros(channels))
        self.register_buffer("direction_sums", torch.zeros(classes, channels))
        self.register_buffer("energies", torch.zeros(2, classes))

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Adds all ranks' batch to the centres, and gives logits (N, C, h, w): −½ of the squared distance to each.

        `features` are (N, D, h, w). `probabilities` are (N, C, H, W), and 0 where a pixel is not to count.
        """
        members = F.adaptive_avg_pool2d(probabilities, (features.shape[2], features.shape[3]))
        votes = self._nearness(features.to(members.dtype), members)
        squares = [maps.square().mean((2, 3)).sum(0) for maps in (members, probabilities)]
        _remember(self.energies, torch.stack(squares))
        wide = self.wide[:, None, None]
        neutral = (F.normalize(members * wide, p=1, dim=1) * votes).sum(1, keepdim=True)
        return torch.where(wide, votes, neutral)

    @property
    def wide(self) -> Tensor:
        """True for each class whose probabilities keep over half of their mean square when averaged over cells."""
        return self.energies[0] > self.energies[1] / 2

    def _nearness(self, features: Tensor, members: Tensor) -> Tensor:
        cells = _remember(self.cells, members.sum((0, 2, 3))).clamp(min=1e-12)
        mean = _remember(self.feature_sum, torch.einsum("nhw,ndhw->d", members.sum(1), features)) / cells.sum()
        directions = F.normalize(features - mean[:, None, None], dim=1)
        sums = _remember(self.direction_sums, torch.einsum("nchw,ndhw->cd", members, directions))
        # Not cosines: a background's centre is near 0, and so has no direction to speak of.
        return -squared_distances(directions, sums / cells[:, None]) / 2


def _remember(past: Tensor, new: Tensor) -> Tensor:
    return past.mul_(MEMORY).add_(distributed.all_reduce(new.contiguous()))
