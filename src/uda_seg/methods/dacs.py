"""Domain Adaptation via Cross-domain mixed Sampling (Tranheden et al., WACV 2021), and DAP on top of it."""

from collections.abc import Iterator
from typing import Annotated, Any

import torch
from torch import Tensor

from uda_seg.data.batch import Batch
from uda_seg.errors import UserError, require_choice
from uda_seg.keys import KEPT
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.parts import ColourMatching
from uda_seg.methods.passes import Losses
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.losses import IGNORE
from uda_seg.ops.masks import classmix_mask, small_class_mask
from uda_seg.self_training.seen import Supervision


class DACS(Method):
    """L = CE(source) + CE(half of the source's classes pasted onto the target, which the teacher labels).

    `paste` takes a `random` half of each crop's classes, or the `smallest` half, which leaves the target in view.
    Once self-training has begun, a share `match_colours` of the source crops gets the target's colours and contrast.
    The student sees the target mirrored with `flip`, and rolled by `shift` pixels down and to the right, so that it
    does not share the teacher's view, nor the errors that come from where the patches' borders fall.
    """

    self_trains = True

    def __init__(
        self,
        model: Segmenter,
        *,
        paste: str = "random",
        match_colours: Annotated[float, KEPT] = 0.0,
        flip: Annotated[bool, KEPT] = False,
        shift: Annotated[int, KEPT] = 0,
        **parts: Any,
    ) -> None:
        super().__init__(model, **parts)
        require_choice("method.paste", paste, ["random", "smallest"])
        self.paste, self.flip, self.shift = paste, flip, shift
        self.colours = ColourMatching(match_colours) if match_colours else None

    def passes(self, batch: Batch) -> Iterator[Losses]:
        images, labels, target = self.restyled(batch), batch.source.labels, target_of(batch)
        if self.colours and self.is_adapting:
            images = self.colours(images, target, self.draws)
        yield from map(self.supervised, self.source_passes(images, labels))
        if not self.is_self_training:
            return

        pseudo = self.pseudo_labels(target)
        view, pseudo_labels, weights = map(self._moved, (target.images, pseudo.labels, pseudo.weights))
        if self.paste == "smallest":
            pasted = small_class_mask(labels)
        else:
            pasted = classmix_mask(labels, self.draws.per_image("classmix", IGNORE + 1))
        mixed = self.distortion(torch.where(pasted[:, None], images, view), self.draws, "mixed")
        supervision = Supervision(torch.where(pasted, labels, pseudo_labels), torch.where(pasted, 1.0, weights), pasted)
        yield from map(self.supervised, self.student("mixed", mixed, supervision))

    def _moved(self, maps: Tensor) -> Tensor:
        maps = maps.flip(-1) if self.flip else maps
        return maps.roll((self.shift, self.shift), (-2, -1)) if self.shift else maps

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source", "mixed"}


class DAP(DACS):
    """DACS with a Domain-Agnostic Prior (Huo et al., CVPR 2022).

    `prior` is a table (C, D) of class vectors or a ready PriorLoss, and by default one-hot.
    """

    def __init__(self, model: Segmenter, prior: Tensor | PriorLoss | str | None = "one_hot", **parts: Any) -> None:
        if prior is None:
            raise UserError("DAP without a prior is DACS. Pass method=dacs, or choose a prior.")
        if isinstance(prior, str):
            require_choice("prior", prior, ["one_hot"])
            prior = torch.eye(len(model.classes))
        loss = PriorLoss(prior, model.backbone.channels[-1]) if isinstance(prior, Tensor) else prior
        super().__init__(model, prior=loss, **parts)
