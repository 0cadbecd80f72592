"""ProDA's head, whose 256-channel embedding carries the prototypes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from uda_seg.models.base import Head


class ProDAHead(Head):
    """Five dilated branches, squeeze-excitation and a 3×3 convolution. `extra_norm` is for the distilled students."""

    def __init__(
        self,
        channels: Sequence[int],
        classes: int,
        width: int = 256,
        rates: Sequence[int] = (6, 12, 18, 24),
        extra_norm: bool = False,
    ) -> None:
        super().__init__()
        self.width, deepest, joined = width, channels[-1], width * (len(rates) + 1)
        convolutions = [
            nn.Conv2d(deepest, width, 1),
            *(nn.Conv2d(deepest, width, 3, 1, rate, rate) for rate in rates),
        ]
        self.norm = nn.BatchNorm2d(deepest) if extra_norm else nn.Identity()
        self.branches = nn.ModuleList(nn.Sequential(conv, nn.GroupNorm(32, width), nn.ReLU()) for conv in convolutions)
        self.gate = nn.Sequential(
            nn.Linear(joined, joined // 16), nn.ReLU(), nn.Linear(joined // 16, joined), nn.Sigmoid()
        )
        self.embed = nn.Sequential(nn.Conv2d(joined, width, 3, padding=1), nn.GroupNorm(32, width), nn.Dropout2d(0.1))
        self.classify = nn.Conv2d(width, classes, 1, bias=False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.01)

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        deepest = self.norm(features[-1])
        joined = torch.cat([branch(deepest) for branch in self.branches], dim=1)
        embedding = self.embed(joined * self.gate(joined.mean((2, 3)))[:, :, None, None])
        return self.classify(embedding), embedding
