"""The last link: from probabilities to pseudo-labels and their weights."""

import torch
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import require_range
from uda_seg.ops.losses import IGNORE, mean_over


class ConfidenceRule(nn.Module):
    """Each pixel gets its most likely class, and none if its confidence is below `minimum`.

    As in DACS, all labels weigh the share of the batch's pixels that reach the confidence `threshold`.
    """

    def __init__(self, threshold: float = 0.968, minimum: float = 0.0) -> None:
        super().__init__()
        require_range("method.confidence.threshold", threshold, 0, 1)
        require_range("method.confidence.minimum", minimum, 0, 1)
        self.threshold, self.minimum = threshold, minimum

    def forward(self, probabilities: Tensor, inside: Tensor) -> tuple[Tensor, Tensor]:
        """Labels in uint8 and their weights, both (N, H, W). `inside` is false on padding."""
        confidence, labels = probabilities.max(1)
        kept = confidence >= self.minimum
        share = distributed.mean((confidence >= self.threshold) * mean_over(inside)) if self.threshold else 1.0
        return labels.to(torch.uint8).masked_fill_(~kept, IGNORE), share * kept
