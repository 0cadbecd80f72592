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

BIAS_RATE, MOST_BIAS = 0.1, 3.0


class MeanTeacher(nn.Module):
    """A moving average of the student's parameters. Its batch norms use batch statistics, as the student's do.

    Its labels weigh the share of pixels whose confidence reaches `threshold`. With `mirror` they come from
    the mean of the image's and its mirror image's probabilities. Self-training begins at `start`, a share
    of the run; until then the teacher is the student.

    The arg-max gives a rare class fewer pixels than its probabilities add up to, so each round of
    self-training shrinks it further. `balance` keeps a bias per class that makes the two shares meet.
    """

    network: Segmenter
    bias: Tensor
    usual_share: Tensor

    def __init__(
        self,
        momentum: float = 0.99,
        threshold: float = 0.968,
        mirror: bool = False,
        start: float = 0.0,
        balance: bool = False,
    ) -> None:
        super().__init__()
        for key, value in {"momentum": momentum, "threshold": threshold, "start": start}.items():
            require_range(f"method.teacher.{key}", value, 0, 1)
        self.momentum, self.threshold, self.mirror, self.start = momentum, threshold, mirror, start
        self.balance = balance

    def attach(self, student: Segmenter, dropout: bool = False) -> None:
        self.network = copy.deepcopy(student).requires_grad_(False)
        for name in ("bias", "usual_share"):
            self.register_buffer(name, torch.zeros(len(student.classes)), persistent=self.balance)
        if not dropout:
            for module in self.network.modules():
                if isinstance(module, _DropoutNd):
                    module.p = 0.0
                elif hasattr(module, "drop_prob"):  # timm's stochastic depth
                    module.drop_prob = 0.0  # type: ignore[assignment]

    @torch.no_grad()
    def follow(self, student: Segmenter, momentum: float) -> None:
        pairs = [
            (own, other)
            for own, other in zip(self.network.parameters(), student.parameters(), strict=True)
            if other.requires_grad
        ]
        torch._foreach_lerp_([own for own, _ in pairs], [other for _, other in pairs], 1 - momentum)

    @torch.no_grad()
    def label(self, target: TargetBatch) -> tuple[Supervision, Tensor]:
        """Pseudo-labels for the clean target crops, and each pixel's confidence."""
        probabilities = self._probabilities(target.images)
        if self.mirror:
            probabilities = probabilities.add_(self._probabilities(target.images.flip(3)).flip(3)).div_(2)
        confidence, labels = self._balanced(probabilities, target.trusted) if self.balance else probabilities.max(1)
        share = ranks.mean((confidence >= self.threshold) * mean_over(target.valid))
        return Supervision(
            labels.to(torch.uint8).masked_fill_(~target.trusted, IGNORE), share * target.trusted
        ), confidence

    def _balanced(self, probabilities: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
        """Labels under the bias, which then takes one step towards equal shares over all ranks."""
        labels = (probabilities * self.bias.exp()[:, None, None]).max(1).indices
        weights = mean_over(counted) / (counted.numel() * ranks.world_size())
        expected = torch.einsum("nchw,nhw->c", probabilities, weights)
        given = torch.zeros_like(expected).index_add_(0, labels.flatten(), weights.flatten())
        expected, given = ranks.total(torch.stack([expected, given]))
        self.usual_share.copy_(torch.where(self.usual_share > 0, self.usual_share.lerp(expected, 0.05), expected))
        shortfall = (expected - given) / self.usual_share.clamp(min=1e-12)
        self.bias.add_(BIAS_RATE * shortfall.clamp(-3, 3)).clamp_(-MOST_BIAS, MOST_BIAS)
        return probabilities.gather(1, labels[:, None])[:, 0], labels

    def _probabilities(self, images: Tensor) -> Tensor:
        return self.network.resize(self.network(images).logits.contiguous(), images.shape[2:]).softmax(1)
