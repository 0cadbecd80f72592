"""Domain Adaptation via Cross-domain mixed Sampling (Tranheden et al., WACV 2021), and DAP on top of it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from uda_seg.data.batch import Batch
from uda_seg.errors import require_choice
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.engine import Losses
from uda_seg.methods.passes import Supervision
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE
from uda_seg.ops.masks import classmix_mask, small_class_mask


class DACS(Method):
    """L = CE(source) + CE(half of the source's classes pasted onto the target, which the teacher labels).

    `paste` takes a `random` half of each crop's classes, or the `smallest` half, which leaves the target in view.
    """

    self_trains = True

    def __init__(self, model: Segmenter, *, paste: str = "random", **options: Any) -> None:
        super().__init__(model, **options)
        require_choice("method.paste", paste, ["random", "smallest"])
        self.paste = paste

    def passes(self, batch: Batch) -> Iterator[Losses]:
        images, labels, target = self.restyled(batch), batch.source.labels, target_of(batch)
        yield from map(self.supervised, self.source_passes(images, labels))
        if not self.is_self_training:
            return

        pseudo = self.pseudo_labels(target)
        if self.paste == "smallest":
            pasted = small_class_mask(labels)
        else:
            pasted = classmix_mask(labels, self.draws.per_image("classmix", IGNORE + 1))
        mixed = self.distortion(torch.where(pasted[:, None], images, target.images), self.draws, "mixed")
        supervision = Supervision(
            torch.where(pasted, labels, pseudo.labels), torch.where(pasted, 1.0, pseudo.weights), pasted
        )
        yield from map(self.supervised, self.student("mixed", mixed, supervision))


class DAP(DACS):
    """DACS with a Domain-Agnostic Prior (Huo et al., CVPR 2022).

    `prior` is a table (C, D) of class vectors or a ready PriorLoss, and by default one-hot.
    """

    def __init__(self, model: Segmenter, prior: Tensor | PriorLoss | None = None, **options: Any) -> None:
        super().__init__(model, **options)
        table = torch.eye(len(model.classes)) if prior is None else prior
        self.losses["prior"] = table if isinstance(table, PriorLoss) else PriorLoss(table, model.backbone.channels[-1])
