"""ProDA's prototype denoising. A prototype is the mean embedding of a class on the target."""

import torch
from torch import Tensor, nn

from uda_seg import distributed
from uda_seg.ops.losses import squared_distances
from uda_seg.self_training.seen import Seen

LEAST_PIXELS = 10


class PrototypeDenoising(nn.Module):
    """A refiner that weighs each class by the softmax of the nearness of `seen.features` to its prototype."""

    vectors: Tensor

    def __init__(self, classes: int, width: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("vectors", torch.zeros(classes, width))

    def forward(self, probabilities: Tensor, seen: Seen) -> Tensor:
        weighted = probabilities * self.nearness(seen.features).softmax(1)
        return weighted / weighted.sum(1, keepdim=True).clamp(min=torch.finfo(weighted.dtype).tiny)

    def nearness(self, embedding: Tensor) -> Tensor:
        """Logits (N, C, h, w): the negative distance to each prototype."""
        return -squared_distances(embedding.float(), self.vectors).clamp(min=1e-6).sqrt()

    def summary(self, embedding: Tensor, logits: Tensor) -> Tensor:
        """(C, D + 1): per class, the sum of the mean embeddings of the images that show it, and their number."""
        classes = torch.arange(len(self.vectors), device=logits.device).view(-1, 1, 1)
        members = (logits.max(1, keepdim=True).indices == classes).float()
        pixels = members.sum((2, 3))[..., None]
        means = torch.einsum("nchw,ndhw->ncd", members, embedding.float()) / pixels.clamp(min=1)
        return (torch.cat([means, torch.ones_like(pixels)], dim=2) * (pixels >= LEAST_PIXELS)).sum(0)

    def update(self, summary: Tensor, momentum: float | None = None) -> None:
        """Moves each prototype towards all ranks' means, by one step of the momentum for each image."""
        sums, images = distributed.all_reduce(summary).split([self.vectors.shape[1], 1], dim=1)
        self.vectors.lerp_(sums / images.clamp(min=1), 1 - (self.momentum if momentum is None else momentum) ** images)
