"""The stages of ProDA (Zhang et al., CVPR 2021). Target losses are taken at a quarter of the crop's size."""

import math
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
from uda_seg.methods.passes import Losses
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE, divergence, mean_over, reverse_cross_entropy, uniformity
from uda_seg.ops.resize import nearest, warp
from uda_seg.self_training.confidence import ConfidenceRule
from uda_seg.self_training.denoising import PrototypeDenoising
from uda_seg.self_training.seen import Seen, Supervision
from uda_seg.store import checkpoint


class ProDA(Method):
    """Stage 1. Prototypes denoise fixed soft labels, and a strong view must lie to them as the weak view does."""

    reads = frozenset({"target", "soft", "whole", "strong"})
    self_trains, teacher_labels = True, False

    def __init__(
        self,
        model: Segmenter,
        *,
        ce_weight: float = 0.1,
        rce_weight: float = 1.0,
        regulariser_weight: float = 0.1,
        structure_weight: float = 10.0,
        prototype_momentum: float = 0.9999,
        **parts: Any,
    ) -> None:
        parts.setdefault("confidence", ConfidenceRule(threshold=0))  # so that all labels weigh 1
        super().__init__(model, **parts)
        require_range("method.prototype_momentum", prototype_momentum, 0, 1)
        self.ce_weight, self.rce_weight = ce_weight, rce_weight
        self.regulariser_weight, self.structure_weight = regulariser_weight, structure_weight
        self.teacher.attach(model, dropout=True)
        self.prototypes = PrototypeDenoising(len(model.classes), model.head.width, prototype_momentum)

    def passes(self, batch: Batch) -> Iterator[Losses]:
        yield from map(self.supervised, self.source_passes(self.restyled(batch), batch.source.labels))

        target = target_of(batch)
        assert target.strong is not None and target.strong_theta is not None
        size, (labels, weights, _) = _quarter(target.images), self.pseudo_labels(target)
        weights = weights / distributed.mean(nearest(target.valid, size))
        for seen in self.student("target", target.images, Supervision(labels, self.ce_weight * weights)):
            yield self.supervised(seen) | {
                "reverse": self.rce_weight * reverse_cross_entropy(seen.logits, seen.labels, weights[seen.rows]),
                "regulariser": self.regulariser_weight * uniformity(seen.logits, weights[seen.rows]),
            }

        wanted = warp(self.prototypes.nearness(self._embedding), target.strong_theta, size, "nearest")
        for seen in self.student("strong", target.strong, _in_strong_view(labels, target)):
            found = self.prototypes.nearness(self.model.resize(seen.output.embedding.float(), size))
            structure = self.structure_weight * divergence(found, wanted[seen.rows], seen.weights)
            yield {"structure": structure} | self.extra_losses(seen)

    def teacher_view(self, target: TargetBatch) -> tuple[Seen, Tensor]:
        """The stored soft labels of the crops, denoised by the teacher's embedding of the whole images."""
        assert target.whole is not None and target.soft_labels is not None
        output, whole_size = self.teacher.network(target.whole), _quarter(target.whole)
        embedding, logits = (self.model.resize(maps.float(), whole_size) for maps in (output.embedding, output.logits))
        self._summary = self.prototypes.summary(embedding, logits)  # the prototypes move after the step

        size, aligned = _quarter(target.images), self.model.align_corners
        self._embedding = warp(embedding, target.theta, size, align_corners=aligned)
        soft = warp(target.soft_labels, target.theta, size, align_corners=aligned)
        seen = Seen(target.images, self._embedding, nearest(target.trusted, size), soft, aligned)
        seen = seen._replace(probabilities=self.prototypes(soft, seen))
        if self.refiners:  # they are built for the backbone's features
            stride = target.whole.shape[2] / output.features.shape[2]
            grid = [math.ceil(side / stride) for side in target.images.shape[2:]]
            seen = seen._replace(features=warp(output.features, target.theta, grid, align_corners=aligned))
        return seen, nearest(target.valid, size)

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source", "target", "strong"}

    def after_step(self) -> None:
        self.prototypes.update(self._summary)
        self.teacher.update(self.model, self.teacher.momentum)

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Each prototype starts as the mean, over the target's images, of its class's mean embedding."""
        super().on_train_start()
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


class Distillation(Method):
    """Stages 2 and 3. On the strong view, a student learns stored labels and the checkpoint `mentor`."""

    reads = frozenset({"target", "hard", "strong"})

    def __init__(
        self,
        model: Segmenter,
        *,
        mentor: str | Path | None = None,
        distillation_weight: float = 1.0,
        **parts: Any,
    ) -> None:
        super().__init__(model, **parts)
        if mentor is None:
            raise UserError("Distillation needs a trained model. Pass method.mentor=CHECKPOINT, or run its pipeline.")
        self.mentor = checkpoint.restore(checkpoint.read(mentor))[0].requires_grad_(False)
        if self.mentor.classes != model.classes:
            raise UserError(f"{mentor} has other classes than this run. Give a model with the same, in order.")
        self.distillation_weight = distillation_weight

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

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source", "strong"}


def _quarter(images: Tensor) -> tuple[int, int]:
    return images.shape[2] // 4, images.shape[3] // 4


def _in_strong_view(labels: Tensor, target: TargetBatch) -> Supervision:
    """The weak view's labels where the strong view shows them."""
    assert target.strong_theta is not None and target.strong_valid is not None
    size = _quarter(target.images)
    warped = warp(labels[:, None], target.strong_theta, size, "nearest")[:, 0].to(torch.uint8)
    warped.masked_fill_(~nearest(target.strong_valid, size), IGNORE)
    return Supervision(warped, mean_over(warped != IGNORE))
