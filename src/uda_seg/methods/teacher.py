"""The mean teacher, and the pseudo-labels that it gives."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from uda_seg import ranks
from uda_seg.data.batch import TargetBatch
from uda_seg.errors import require_range
from uda_seg.methods.passes import Supervision
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, mean_over


class MeanTeacher(nn.Module):
    """A moving average of the student's parameters. Its batch norms use batch statistics, as the student's do.

    Its labels weigh the share of pixels whose confidence reaches `threshold`. With `mirror` they come from
    the mean of the image's and its mirror image's probabilities. Self-training begins at `start`, a share
    of the run; until then the teacher is the student.
    """

    network: Segmenter

    def __init__(self, momentum: float = 0.99, threshold: float = 0.968, mirror: bool = False, start: float = 0.0) -> None:
        super().__init__()
        for key, value in {"momentum": momentum, "threshold": threshold, "start": start}.items():
            require_range(f"method.teacher.{key}", value, 0, 1)
        self.momentum, self.threshold, self.mirror, self.start = momentum, threshold, mirror, start

    def attach(self, student: Segmenter, dropout: bool = False) -> None:
        self.network = copy.deepcopy(student).requires_grad_(False)
        if not dropout:
            for module in self.network.modules():
                if isinstance(module, _DropoutNd):
                    module.p = 0.0
                elif hasattr(module, "drop_prob"):  # timm's stochastic depth
                    module.drop_prob = 0.0  # type: ignore[assignment]

    @torch.no_grad()
    def follow(self, student: Segmenter, momentum: float) -> None:
        pairs = [(own, other) for own, other in zip(self.network.parameters(), student.parameters(), strict=True) if other.requires_grad]
        torch._foreach_lerp_([own for own, _ in pairs], [other for _, other in pairs], 1 - momentum)

    @torch.no_grad()
    def label(self, target: TargetBatch) -> tuple[Supervision, Tensor]:
        """Pseudo-labels for the clean target crops, and each pixel's confidence."""
        probabilities = self._probabilities(target.images)
        if self.mirror:
            probabilities = probabilities.add_(self._probabilities(target.images.flip(3)).flip(3)).div_(2)
        confidence, labels = probabilities.max(1)
        share = ranks.mean((confidence >= self.threshold) * mean_over(target.valid))
        return Supervision(labels.to(torch.uint8).masked_fill_(~target.trusted, IGNORE), share * target.trusted), confidence

    def _probabilities(self, images: Tensor) -> Tensor:
        return self.network.resize(self.network(images).logits.contiguous(), images.shape[2:]).softmax(1)
