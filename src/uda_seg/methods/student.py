"""A student that learns stored labels of the target, such as a larger model's."""

from collections.abc import Iterator
from typing import Annotated, Any

import torch

from uda_seg.data.batch import Batch
from uda_seg.errors import require_range
from uda_seg.keys import KEPT
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.passes import Losses
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, class_weights, mean_over
from uda_seg.self_training.seen import Supervision


class Student(Method):
    """L = CE(source and target), in one pass, so that batch norms see the mixture that their running means hold.

    A small network is slow to learn rare classes. With `balance`, a label's cross-entropy weighs its class's share of
    the batch to the power of −`balance`, and every second target crop is drawn by class-balanced sampling.
    """

    reads = frozenset({"target", "hard"})

    def __init__(self, model: Segmenter, *, balance: Annotated[float, KEPT] = 0.0, **parts: Any) -> None:
        super().__init__(model, **parts)
        require_range("method.balance", balance, 0, 1)
        self.balance = balance

    @property
    def needs(self) -> frozenset[str]:
        return super().needs | {"balanced"} if self.balance else super().needs

    def passes(self, batch: Batch) -> Iterator[Losses]:
        source, target = self.restyled(batch), target_of(batch)
        assert target.hard_labels is not None
        if self.source_distortion:
            source = self.source_distortion(source, self.draws, "source")
        images = torch.cat([target.images.float(), source])
        labels = torch.cat([target.hard_labels, batch.source.labels])
        plain = mean_over(labels != IGNORE)
        balanced = class_weights(labels, self.balance) if self.balance else plain
        for seen in self.student("mixed", images, Supervision(labels, plain)):
            yield self.supervised(seen, balanced[seen.rows])

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"mixed"}
