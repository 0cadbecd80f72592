"""The stages of ProDA (Zhang et al., CVPR 2021). Target losses are taken at a quarter of the crop's size."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uda_seg import distributed
from uda_seg.data.batch import Batch, TargetBatch
from uda_seg.data.parallel import read_ahead
from uda_seg.data.scored import as_batch
from uda_seg.errors import UserError, require_range
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.engine import Losses
from uda_seg.methods.passes import Supervision
from uda_seg.methods.prototypes import Prototypes
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, divergence, mean_over, reverse_cross_entropy, uniformity
from uda_seg.ops.resize import nearest, warp
from uda_seg.store import checkpoint


class ProDA(Method):
    """Stage 1. Prototypes denoise fixed soft labels, and a strong view must lie to them as the weak view does."""

    self_trains = True

    def __init__(
        self,
        model: Segmenter,
        *,
        ce_weight: float = 0.1,
        rce_weight: float = 1.0,
        regulariser_weight: float = 0.1,
        structure_weight: float = 10.0,
        prototype_momentum: float = 0.9999,
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        require_range("method.prototype_momentum", prototype_momentum, 0, 1)
        self.ce_weight, self.rce_weight = ce_weight, rce_weight
        self.regulariser_weight, self.structure_weight = regulariser_weight, structure_weight
        self.teacher.attach(model, dropout=True)
        self.prototypes = Prototypes(len(model.classes), model.head.width, prototype_momentum)

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"target", "soft", "whole", "strong"})

    def passes(self, batch: Batch) -> Iterator[Losses]:
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))

        target = target_of(batch)
        assert target.soft_labels is not None and target.strong is not None and target.strong_theta is not None
        size, aligned = _quarter(target.images), self.model.align_corners
        embedding = self._teacher_embedding(target)
        nearness = self.prototypes(warp(embedding, target.theta, size, align_corners=aligned))
        soft = warp(target.soft_labels, target.theta, size, align_corners=aligned)
        confidence, labels = (nearness.softmax(1) * soft).max(1)
        valid = nearest(target.valid, size)
        labels, weights = labels.to(torch.uint8).masked_fill_(~valid, IGNORE), mean_over(valid)
        self.observe(target, labels, confidence)
        for seen in self.student("target", target.images, Supervision(labels, self.ce_weight * weights)):
            yield self.supervised(seen) | {
                "reverse": self.rce_weight * reverse_cross_entropy(seen.logits, seen.labels, weights[seen.rows]),
                "regulariser": self.regulariser_weight * uniformity(seen.logits, weights[seen.rows]),
            }

        wanted = warp(nearness, target.strong_theta, size, "nearest")
        for seen in self.student("strong", target.strong, _in_strong_view(labels, target)):
            found = self.prototypes(self.model.resize(seen.output.embedding.float(), size))
            yield {"structure": self.structure_weight * divergence(found, wanted[seen.rows], seen.weights)}

    def after_step(self) -> None:
        self.prototypes.update(self._summary)
        self.teacher.follow(self.model, self.teacher.momentum)

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Each prototype starts as the mean, over the target's images, of its class's mean embedding."""
        if self.global_step:
            return
        pool, network = self._data.target_pool, self.teacher.network.eval()
        total = torch.zeros(len(self.model.classes), self.model.head.width + 1, device=self.device)

        def add_up() -> None:
            for pixels in read_ahead(pool.image, distributed.shard(pool.samples), "Finding prototypes"):
                output = network(as_batch(pixels).to(self.device))
                total.add_(
                    self.prototypes.summary(output.embedding, network.resize(output.logits, output.embedding.shape[2:]))
                )

        distributed.on_all_ranks(add_up)
        self.prototypes.update(total, momentum=0)
        network.train()

    @torch.no_grad()
    def _teacher_embedding(self, target: TargetBatch) -> Tensor:
        """Of the whole images. What they say about the prototypes is kept until after the step."""
        assert target.whole is not None
        output, size = self.teacher.network(target.whole), _quarter(target.whole)
        embedding, logits = (self.model.resize(maps.float(), size) for maps in (output.embedding, output.logits))
        self._summary = self.prototypes.summary(embedding, logits)
        return embedding


class Distillation(Method):
    """Stages 2 and 3. On the strong view, a student learns stored labels and the checkpoint `mentor`."""

    def __init__(
        self,
        model: Segmenter,
        *,
        mentor: str | Path | None = None,
        distillation_weight: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        if mentor is None:
            raise UserError("Distillation needs a trained model. Pass method.mentor=CHECKPOINT, or run its pipeline.")
        self.mentor = checkpoint.restore(checkpoint.read(mentor))[0].requires_grad_(False)
        if self.mentor.classes != model.classes:
            raise UserError(f"{mentor} has other classes than this run. Give a model with the same, in order.")
        self.distillation_weight = distillation_weight

    @property
    def needs(self) -> frozenset[str]:
        return frozenset({"target", "hard", "strong"})

    def passes(self, batch: Batch) -> Iterator[Losses]:
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))

        target = target_of(batch)
        assert target.hard_labels is not None and target.strong is not None and target.strong_valid is not None
        size = _quarter(target.images)
        wanted = self.mentor.resize(self.mentor.eval()(target.strong).logits, size)
        visible = mean_over(nearest(target.strong_valid, size))
        for seen in self.student("strong", target.strong, _in_strong_view(target.hard_labels, target)):
            distillation = divergence(seen.logits, wanted[seen.rows], visible[seen.rows])
            yield self.supervised(seen) | {"distillation": self.distillation_weight * distillation}


def _quarter(images: Tensor) -> tuple[int, int]:
    return images.shape[2] // 4, images.shape[3] // 4


def _in_strong_view(labels: Tensor, target: TargetBatch) -> Supervision:
    """The weak view's labels where the strong view shows them."""
    assert target.strong_theta is not None and target.strong_valid is not None
    size = _quarter(target.images)
    warped = warp(labels[:, None], target.strong_theta, size, "nearest")[:, 0].to(torch.uint8)
    warped.masked_fill_(~nearest(target.strong_valid, size), IGNORE)
    return Supervision(warped, mean_over(warped != IGNORE))
