"""The last link: from probabilities to pseudo-labels and their weights."""

from typing import Annotated

import torch
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import require_range
from uda_seg.keys import ActsIf
from uda_seg.ops.losses import IGNORE, mean_over
from uda_seg.self_training.statistics import accumulate

IF_MINIMUM = ActsIf(lambda rule, _: rule.minimum, "It lowers method.confidence.minimum, which is 0.")


class ConfidenceRule(nn.Module):
    """Each pixel gets its most likely class, and none if its confidence is below `minimum`.

    A faint class seldom reaches a high minimum, and would be unlearned. So a class's own minimum lies the share `relax`
    of the way down to its running mean confidence.

    As in DACS, all labels weigh the share of the batch's pixels that reach the confidence `threshold`.
    """

    sums: Tensor

    def __init__(
        self, threshold: float = 0.968, minimum: float = 0.0, relax: Annotated[float, IF_MINIMUM] = 0.0
    ) -> None:
        super().__init__()
        require_range("method.confidence.threshold", threshold, 0, 1)
        require_range("method.confidence.minimum", minimum, 0, 1)
        require_range("method.confidence.relax", relax, 0, 1)
        self.threshold, self.minimum, self.relax = threshold, minimum, relax
        self.register_buffer("sums", torch.zeros(2, IGNORE), persistent=bool(relax))  # pixels and confidence, by class

    def forward(self, probabilities: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """Labels in uint8 and their weights, both (N, H, W). `inside` is false on padding."""
        confidence, labels = probabilities.max(1)
        kept = confidence >= (self._minima(confidence, labels, inside)[labels] if self.relax else self.minimum)
        share = distributed.mean((confidence >= self.threshold) * mean_over(inside)) if self.threshold else 1.0
        return labels.to(torch.uint8).masked_fill_(~kept, IGNORE), share * kept

    def _minima(self, confidence: Tensor, labels: Tensor, inside: Tensor) -> Tensor:
        values = torch.stack([inside, inside * confidence]).to(self.sums.dtype)
        by_row = values.new_zeros(*values.shape[:3], IGNORE).scatter_add_(3, labels.expand_as(values), values)
        pixels, total = accumulate(self.sums, by_row.sum((1, 2)))
        return self.minimum - self.relax * (self.minimum - total / pixels.clamp(min=1e-12)).clamp(min=0)
