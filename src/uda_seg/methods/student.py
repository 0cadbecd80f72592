"""A student that learns stored labels of the target, such as a larger model's."""

from collections.abc import Iterator
from typing import Any

import torch

from uda_seg.data.batch import Batch
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.passes import Losses
from uda_seg.ops.losses import IGNORE, mean_over
from uda_seg.self_training.seen import Supervision


class Student(Method):
    """L = CE(source and target), in one pass, so that batch norms see the mixture that their running means hold."""

    reads = frozenset({"target", "hard"})

    def passes(self, batch: Batch) -> Iterator[Losses]:
        source, target = self.restyled(batch), target_of(batch)
        assert target.hard_labels is not None
        if self.source_distortion:
            source = self.source_distortion(source, self.draws, "source")
        images = torch.cat([target.images.float(), source])
        labels = torch.cat([target.hard_labels, batch.source.labels])
        yield from map(self.supervised, self.student("mixed", images, Supervision(labels, mean_over(labels != IGNORE))))

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"mixed"}
