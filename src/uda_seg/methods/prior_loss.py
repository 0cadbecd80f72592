"""DAP's loss (Huo et al., CVPR 2022)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.errors import UserError, require_choice, require_count, require_range
from uda_seg.methods.passes import Pass
from uda_seg.ops.resize import nearest, shrunk_one_hot


class PriorLoss(nn.Module):
    """α · mean ‖g_vi(features) − g_pr(E[label])‖², over channels and labelled cells.

    `table` is E (C, D), and both g are 1×1 convolutions onto `dimension` channels. A `learned` g_pr can
    reach 0 by mapping all classes to one point; a `fixed` one is orthogonal and keeps them apart. The
    loss acts on the passes that `images` names.
    """

    table: Tensor

    def __init__(
        self,
        table: Tensor,
        channels: int,
        weight: float = 1.0,
        dimension: int = 256,
        projection: str = "fixed",
        shrink: str = "bilinear",
        images: Sequence[str] = ("source", "mixed"),
    ) -> None:
        super().__init__()
        require_range("prior.weight", weight, 0)
        require_count("prior.dimension", dimension)
        require_choice("prior.projection", projection, ["fixed", "learned"])
        require_choice("prior.shrink", shrink, ["bilinear", "nearest"])
        self.images = [images] if isinstance(images, str) else list(images)
        for name in self.images:
            require_choice("prior.images", name, ["source", "mixed", "masked", "target"])
        if table.ndim != 2 or not table.isfinite().all():
            raise UserError("A prior must give one finite vector per class. Check its function and its file.")
        self.weight, self.shrink = weight, shrink
        self.register_buffer("table", table.float())
        self.visual, self.prior = nn.Conv2d(channels, dimension, 1), nn.Linear(table.shape[1], dimension)
        if projection == "fixed":
            nn.init.orthogonal_(self.prior.requires_grad_(False).weight)
            nn.init.zeros_(self.prior.bias)

    def forward(self, seen: Pass) -> Tensor | None:
        if seen.name not in self.images:
            return None
        # Resizing is linear, so the class shares are shrunk and the full-size prior map is never built.
        shares = self._shares(seen.whole.labels, seen.features.shape[2:], seen.align_corners)
        labelled = shares.sum(1)
        weights = labelled[seen.rows] / distributed.mean(labelled).clamp(min=1e-12)
        wanted = F.normalize(shares[seen.rows], p=1).movedim(1, -1) @ self.prior(self.table)
        dtype = seen.features.dtype
        with torch.autocast(wanted.device.type, dtype, enabled=dtype != wanted.dtype):
            found = self.visual(seen.features).movedim(1, -1)
        return self.weight * ((found - wanted).square().mean(-1) * weights).mean()

    @torch.no_grad()
    def statistics(self) -> dict[str, float]:
        """The mean distance between the projected classes, which falls to 0 if the prior collapses."""
        return {"spread": F.pdist(self.prior(self.table)).mean().item()}

    def _shares(self, labels: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
        return shrunk_one_hot(
            nearest(labels, size) if self.shrink == "nearest" else labels,
            len(self.table),
            size,
            align_corners,
        )
