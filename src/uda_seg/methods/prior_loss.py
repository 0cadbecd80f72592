"""DAP's loss (Huo et al., CVPR 2022)."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import UserError, require_choice, require_count, require_range
from uda_seg.keys import KEPT, ActsIf, Supplied
from uda_seg.methods.passes import Pass
from uda_seg.ops.resize import nearest, shrunk_one_hot


def _all_are_labelled(prior: Any, run: Any) -> bool:
    labelled = run.kind.labelled_passes(run.method)
    return labelled is None or set(_names(prior.images)) <= labelled | ({"masked"} if run.masks else set())


IF_LABELLED = ActsIf(_all_are_labelled, "It names a pass that this method lacks, or that has no labels.")


class PriorLoss(nn.Module):
    """α · mean ‖g_vi(features) − g_pr(E[label])‖² over the labelled cells of the passes that `images` names.

    `table` is E (C, D), and both g are linear maps onto `dimension` channels.

    With `normalise`, the class vectors are centred and both sides have unit length, so the loss is 2 − 2·cos whatever
    the dimension and the vectors' length. A `fixed` g_pr is orthogonal, and a `learned` one also stretches each axis by
    0.5 to 2, so that no two classes can merge.

    Without it, the loss is a mean over channels, and so weak unless the vectors are long; and a `learned` g_pr is
    free, and can reach 0 by mapping all classes to one point.
    """

    table: Tensor

    def __init__(
        self,
        table: Supplied[Tensor],
        channels: int,
        weight: float = 1.0,
        dimension: int = 256,
        projection: str = "fixed",
        shrink: str = "bilinear",
        images: Annotated[str | Sequence[str], IF_LABELLED] = ("source", "mixed"),
        normalise: Annotated[bool, KEPT] = True,
    ) -> None:
        super().__init__()
        require_range("prior.weight", weight, 0)
        require_count("prior.dimension", dimension)
        require_choice("prior.projection", projection, ["fixed", "learned"])
        require_choice("prior.shrink", shrink, ["bilinear", "nearest"])
        for name in _names(images):
            require_choice("prior.images", name, ["source", "mixed", "masked", "target", "strong"])
        if table.ndim != 2 or not table.isfinite().all():
            raise UserError("A prior must give one finite vector per class. Check its function and its file.")
        self.weight, self.dimension, self.projection = weight, dimension, projection
        self.shrink, self.images, self.normalise = shrink, _names(images), normalise
        self.register_buffer("table", table.float())
        self.visual, self.prior = nn.Conv2d(channels, dimension, 1), nn.Linear(table.shape[1], dimension)
        if normalise or projection == "fixed":
            nn.init.orthogonal_(self.prior.requires_grad_(False).weight)
            nn.init.zeros_(self.prior.bias)
        self.stretch = nn.Parameter(torch.zeros(dimension)) if normalise and projection == "learned" else None
        self.explained: Tensor
        self.register_buffer("explained", torch.zeros(()), persistent=False)

    def forward(self, seen: Pass) -> Tensor | None:
        if seen.name not in self.images:
            return None
        # Resizing is linear, so the class shares are shrunk and the full-size prior map is never built.
        shares = self._shares(seen.whole.labels, seen.features.shape[2:], seen.align_corners)
        labelled = shares.sum(1)
        weights = labelled[seen.rows] / distributed.mean(labelled).clamp(min=1e-12)
        wanted = F.normalize(shares[seen.rows], p=1).movedim(1, -1) @ self.class_vectors()
        dtype = seen.features.dtype
        with torch.autocast(wanted.device.type, dtype, enabled=dtype != wanted.dtype):
            found = self.visual(seen.features).movedim(1, -1).to(wanted.dtype)
        if not self.normalise:
            return self.weight * ((found - wanted).square().mean(-1) * weights).mean()
        cosines = (F.normalize(found, dim=-1) * F.normalize(wanted, dim=-1)).sum(-1)
        self.explained.copy_((cosines.detach().clamp(min=0).square() * weights).mean())
        return self.weight * ((2 - 2 * cosines) * weights).mean()

    def class_vectors(self) -> Tensor:
        """g_pr(E), (C, dimension)."""
        vectors: Tensor = self.prior(self.table)
        if not self.normalise:
            return vectors
        if self.stretch is not None:
            vectors = vectors * 2 ** self.stretch.tanh()
        return F.normalize(vectors - vectors.mean(0))

    @torch.no_grad()
    def statistics(self) -> dict[str, float]:
        """The mean distance between the classes' vectors, and the mean cos² of the last pass's features to theirs."""
        spread = {"spread": F.pdist(self.class_vectors()).mean().item()}
        return spread | {"explained": distributed.mean(self.explained).item()} if self.normalise else spread

    def _shares(self, labels: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        labels = nearest(labels, size) if self.shrink == "nearest" else labels
        return shrunk_one_hot(labels, len(self.table), size, align_corners)


def _names(images: str | Sequence[str]) -> list[str]:
    return [images] if isinstance(images, str) else list(images)
