"""The mean teacher, and the pseudo-labels that it gives."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from uda_seg import distributed
from uda_seg.data.batch import TargetBatch
from uda_seg.errors import require_range
from uda_seg.methods.centres import ClassCentres
from uda_seg.methods.passes import Supervision
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, mean_over

BIAS_RATE, MOST_BIAS = 0.1, 3.0


class MeanTeacher(nn.Module):
    """A moving average of the student's parameters. Its batch norms use batch statistics, as the student's do.

    Its labels weigh the share of pixels whose confidence reaches `threshold`, and a pixel below
    `least_confidence` gets none. With `mirror` they come from the mean of the image's and its mirror
    image's probabilities. Self-training begins at `start`, a share of the run.

    `centres` is the weight with which the vote of the `ClassCentres` is added to the logits. A bias
    per class then restores the teacher's own class shares, so that the vote moves labels and adds none.

    The arg-max gives a rare class fewer pixels than its probabilities add up to, so each round of
    self-training shrinks it further. `balance` has the bias aim at the probabilities' shares.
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
        centres: float = 0.0,
        least_confidence: float = 0.0,
    ) -> None:
        super().__init__()
        shares = {"momentum": momentum, "threshold": threshold, "start": start, "least_confidence": least_confidence}
        for key, value in shares.items():
            require_range(f"method.teacher.{key}", value, 0, 1)
        require_range("method.teacher.centres", centres, 0)
        self.momentum, self.threshold, self.mirror, self.start = momentum, threshold, mirror, start
        self.balance, self.centres, self.least_confidence = balance, centres, least_confidence

    @property
    def is_biased(self) -> bool:
        return self.balance or self.centres > 0

    def attach(self, student: Segmenter, dropout: bool = False) -> None:
        self.network = copy.deepcopy(student).requires_grad_(False)
        for name in ("bias", "usual_share"):
            self.register_buffer(name, torch.zeros(len(student.classes)), persistent=self.is_biased)
        if self.centres:
            self.class_centres = ClassCentres(len(student.classes), student.backbone.channels[-1])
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
        probabilities, features = self._look(target.images)
        if self.mirror:
            probabilities = probabilities.add_(self._look(target.images.flip(3))[0].flip(3)).div_(2)
        confidence, labels = self._corrected(probabilities, features, target.trusted).max(1)
        if self.is_biased:
            self._move_bias(probabilities, labels, target.trusted)
        share = distributed.mean((confidence >= self.threshold) * mean_over(target.valid))
        kept = target.trusted & (confidence >= self.least_confidence)
        return Supervision(labels.to(torch.uint8).masked_fill_(~kept, IGNORE), share * kept), confidence

    def _look(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's probabilities, and the backbone's features."""
        output = self.network(images)
        return self.network.resize(output.logits.contiguous(), images.shape[2:]).softmax(1), output.features

    def _corrected(self, probabilities: Tensor, features: Tensor, counted: Tensor) -> Tensor:
        """The probabilities after the bias and the centres' vote have been added to their logits."""
        if not self.is_biased:
            return probabilities
        shift = self.bias[:, None, None]
        if self.centres:
            votes = self.class_centres(features, probabilities * counted[:, None])
            shift = self.network.resize((shift + self.centres * votes).contiguous(), counted.shape[1:])
        return (probabilities.log() + shift).softmax(1)

    def _move_bias(self, probabilities: Tensor, labels: Tensor, counted: Tensor) -> None:
        """One step towards labels whose class shares, over all ranks, are those that the teacher alone gives."""
        weights = counted.to(probabilities.dtype)  # whole numbers, which add up exactly in any order

        def areas(labels: Tensor) -> Tensor:
            return torch.zeros_like(self.bias).index_add_(0, labels.flatten(), weights.flatten())

        own = areas(probabilities.max(1).indices)
        if self.balance:  # but the doubt along a thin class's edges, if counted, would only widen it
            mass = torch.einsum("nchw,nhw->c", probabilities, weights)
            own = torch.where(self.class_centres.wide, mass, own) if self.centres else mass
        totals = distributed.all_reduce(torch.stack([own, areas(labels)]))
        expected, given = totals / totals[1].sum().clamp(min=1)
        self.usual_share.copy_(torch.where(self.usual_share > 0, self.usual_share.lerp(expected, 0.05), expected))
        shortfall = (expected - given) / self.usual_share.clamp(min=1e-12)
        least = -MOST_BIAS - self.centres  # the vote favours small classes, and must not outweigh their bias
        self.bias.add_(BIAS_RATE * shortfall.clamp(-3, 3)).clamp_(least, MOST_BIAS)
