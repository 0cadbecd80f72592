"""A second opinion on pseudo-labels, from where each class lies among the target's own features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg.errors import require_choice, require_range
from uda_seg.ops.losses import squared_distances
from uda_seg.self_training.seen import Seen
from uda_seg.self_training.statistics import ClassWidths, accumulate, cell_shares


class PrototypeVote(nn.Module):
    """Adds `weight` times −½ of the squared distance to each class's prototype to the logits.

    A prototype is a class's mean among the unit vectors that point from the mean of all features to each one. A
    classifier leans on whatever tells the classes apart in the source, colour included. The nearest prototype
    follows what varies most in the target, so the two err in different places. A feature counts towards a class by
    its probability to the `power`; above 1, that keeps a rare class's prototype clear of its many faint members.

    The vote is by patches, so at full strength it would widen a class to whole patches. `by` says how much of it each
    class gets. By `doubt`, that is the teacher's mean doubt about the class, 1 − Σp²/Σp: a class that it is sure of
    keeps its edges, and a vote fades as the student learns it. By `width`, all classes get all of it, but for those
    that are much thinner than a patch.
    """

    cells: Tensor
    feature_sum: Tensor
    direction_sums: Tensor
    moments: Tensor

    def __init__(
        self, classes: Sequence[str], channels: int, weight: float = 35.0, by: str = "doubt", power: float = 1.0
    ) -> None:
        super().__init__()
        require_range("weight", weight, 0)
        require_choice("by", by, ["doubt", "width"])
        require_range("power", power, 1)
        self.weight, self.by, self.power = weight, by, power
        self.widths = ClassWidths(len(classes)) if by == "width" else None
        self.register_buffer("moments", torch.zeros(2, len(classes)), persistent=by == "doubt")
        self.register_buffer("cells", torch.zeros(len(classes)))
        self.register_buffer("feature_sum", torch.zeros(channels))
        self.register_buffer("direction_sums", torch.zeros(len(classes), channels))

    def forward(self, probabilities: Tensor, seen: Seen) -> Tensor:
        members = cell_shares(probabilities, seen)
        votes = self._nearness(seen.features.to(members.dtype), members**self.power)
        strength = (self.widths or self._doubt)(probabilities, seen)[:, None, None]
        # Votes count against that for the cell's own classes, so a class with no say neither gains nor loses.
        neutral = (F.normalize(members * strength, p=1, dim=1) * votes).sum(1, keepdim=True)
        return (probabilities.log() + seen.resize(self.weight * strength * (votes - neutral))).softmax(1)

    def _doubt(self, probabilities: Tensor, seen: Seen) -> Tensor:
        counted = probabilities * seen.valid[:, None]
        mass, squares = accumulate(self.moments, torch.stack([counted.sum((0, 2, 3)), counted.square().sum((0, 2, 3))]))
        return 1 - squares / mass.clamp(min=1e-12)

    def _nearness(self, features: Tensor, members: Tensor) -> Tensor:
        cells = accumulate(self.cells, members.sum((0, 2, 3))).clamp(min=1e-12)
        mean = accumulate(self.feature_sum, torch.einsum("nhw,ndhw->d", members.sum(1), features)) / cells.sum()
        directions = F.normalize(features - mean[:, None, None], dim=1)
        sums = accumulate(self.direction_sums, torch.einsum("nchw,ndhw->cd", members, directions))
        # Not cosines: a background's prototype is near 0, and so has no direction to speak of.
        return -squared_distances(directions, sums / cells[:, None]) / 2
