"""Distribution alignment: holding each class's share of the pseudo-labels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import require_choice, require_range
from uda_seg.ops.masks import class_areas
from uda_seg.self_training.seen import Seen
from uda_seg.self_training.statistics import ClassWidths

RATE, MOST_BIAS = 0.1, 3.0


class DistributionAlignment(nn.Module):
    """Learns a bias per class, which brings the labels' class shares to those that the unrefined teacher gives.

    `towards` says which shares: those of its `labels`, so that earlier refiners move labels and add none; those of
    its `probabilities`, which are larger for a rare class than the arg-max's; or, with `mixed`, the probabilities'
    for wide classes only, as the doubt along a thin class's edges would widen it. No bias falls below `lowest`.
    """

    bias: Tensor
    usual_share: Tensor

    def __init__(self, classes: Sequence[str], towards: str = "probabilities", lowest: float = -3.0) -> None:
        super().__init__()
        require_choice("towards", towards, ["labels", "probabilities", "mixed"])
        require_range("lowest", lowest, -torch.inf, 0)
        self.towards, self.lowest = towards, lowest
        self.widths = ClassWidths(len(classes)) if towards == "mixed" else None
        self.register_buffer("bias", torch.zeros(len(classes)))
        self.register_buffer("usual_share", torch.zeros(len(classes)))

    def forward(self, probabilities: Tensor, seen: Seen) -> Tensor:
        aligned = (probabilities.log() + self.bias[:, None, None]).softmax(1)
        areas = distributed.all_reduce(torch.stack([self._wanted_areas(seen), _label_areas(aligned, seen)]))
        wanted, given = areas / areas[1].sum().clamp(min=1)
        self.usual_share.copy_(torch.where(self.usual_share > 0, self.usual_share.lerp(wanted, 0.05), wanted))
        shortfall = (wanted - given) / self.usual_share.clamp(min=1e-12)
        self.bias.add_(RATE * shortfall.clamp(-3, 3)).clamp_(self.lowest, MOST_BIAS)
        return aligned

    def _wanted_areas(self, seen: Seen) -> Tensor:
        if self.towards == "labels":
            return _label_areas(seen.probabilities, seen)
        mass = torch.einsum("nchw,nhw->c", seen.probabilities, seen.valid.to(self.bias.dtype))
        if self.widths is None:
            return mass
        return torch.where(self.widths(seen.probabilities, seen), mass, _label_areas(seen.probabilities, seen))


def _label_areas(probabilities: Tensor, seen: Seen) -> Tensor:
    areas = class_areas(probabilities.max(1).indices, seen.valid)
    return areas.sum(0)[: probabilities.shape[1]].to(probabilities.dtype)
