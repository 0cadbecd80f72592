"""A second opinion on pseudo-labels, from where each class lies among the target's own features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg.errors import require_range
from uda_seg.ops.losses import squared_distances
from uda_seg.self_training.seen import Seen
from uda_seg.self_training.statistics import ClassWidths, accumulate, cell_shares


class PrototypeVote(nn.Module):
    """Adds `weight` times −½ of the squared distance to each class's prototype to the logits.

    A prototype is a class's mean among the unit vectors that point from the mean of all features to each one. A
    classifier leans on whatever tells the classes apart in the source, colour included. The nearest prototype
    follows what varies most in the target, so the two err in different places.

    A class that is much thinner than the features' cells gets no vote, which would widen it to whole cells.
    """

    cells: Tensor
    feature_sum: Tensor
    direction_sums: Tensor

    def __init__(self, classes: Sequence[str], channels: int, weight: float = 20.0) -> None:
        super().__init__()
        require_range("weight", weight, 0)
        self.weight, self.widths = weight, ClassWidths(len(classes))
        self.register_buffer("cells", torch.zeros(len(classes)))
        self.register_buffer("feature_sum", torch.zeros(channels))
        self.register_buffer("direction_sums", torch.zeros(len(classes), channels))

    def forward(self, probabilities: Tensor, seen: Seen) -> Tensor:
        members = cell_shares(probabilities, seen)
        votes = self._nearness(seen.features.to(members.dtype), members)
        wide = self.widths(probabilities, seen)[:, None, None]
        neutral = (F.normalize(members * wide, p=1, dim=1) * votes).sum(1, keepdim=True)
        votes = torch.where(wide, votes, neutral)
        return (probabilities.log() + seen.resize(self.weight * votes)).softmax(1)

    def _nearness(self, features: Tensor, members: Tensor) -> Tensor:
        cells = accumulate(self.cells, members.sum((0, 2, 3))).clamp(min=1e-12)
        mean = accumulate(self.feature_sum, torch.einsum("nhw,ndhw->d", members.sum(1), features)) / cells.sum()
        directions = F.normalize(features - mean[:, None, None], dim=1)
        sums = accumulate(self.direction_sums, torch.einsum("nchw,ndhw->cd", members, directions))
        # Not cosines: a background's prototype is near 0, and so has no direction to speak of.
        return -squared_distances(directions, sums / cells[:, None]) / 2
