"""Small heads for any backbone."""

from collections.abc import Sequence

from torch import Tensor, nn

from uda_seg.models.base import Head
from uda_seg.ops.resize import bilinear


class PyramidHead(Head):
    """Adds each feature map to the enlarged deeper ones, and classifies at the finest."""

    def __init__(self, channels: Sequence[int], classes: int, width: int = 64) -> None:
        super().__init__()
        self.width = width
        self.lateral = nn.ModuleList(_convolution(level, width, 1) for level in channels)
        self.fuse = _convolution(width, width, 3)
        self.classify = nn.Conv2d(width, classes, 1)

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        *finer, joined = (lateral(maps) for lateral, maps in zip(self.lateral, features, strict=True))
        for maps in reversed(finer):
            joined = maps + bilinear(joined, maps.shape[2:], align_corners=False)
        embedding = self.fuse(joined)
        return self.classify(embedding), embedding


def _convolution(inputs: int, outputs: int, kernel: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class UpsamplingHead(Head):
    """VFM-UDA's decoder: two transposed convolutions that each halve the width, and a 3×3 convolution."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        deepest, self.width = channels[-1], channels[-1] // 4
        self.embed = nn.Sequential(
            nn.ConvTranspose2d(deepest, deepest // 2, 2, stride=2),
            _ChannelNorm(deepest // 2),
            nn.GELU(),
            nn.ConvTranspose2d(deepest // 2, self.width, 2, stride=2),
            _ChannelNorm(self.width),
            nn.Conv2d(self.width, self.width, 3, padding=1, bias=False),
            _ChannelNorm(self.width),
        )
        self.classify = nn.Conv2d(self.width, classes, 1)

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        embedding = self.embed(features[-1])
        return self.classify(embedding), embedding


class _ChannelNorm(nn.LayerNorm):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
