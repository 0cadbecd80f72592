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
            *_fourfold(deepest),
            nn.Conv2d(self.width, self.width, 3, padding=1, bias=False),
            _ChannelNorm(self.width),
        )
        self.classify = nn.Conv2d(self.width, classes, 1)

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        embedding = self.embed(features[-1])
        return self.classify(embedding), embedding


class DetailHead(Head):
    """VFM-UDA's decoder, joined by two convolutions on the image itself, for what is thinner than a patch.

    The pixels enter as logarithms less their mean, so that exposure and white balance hardly change them.
    """

    reads_pixels = True

    def __init__(self, channels: Sequence[int], classes: int, detail: int = 32) -> None:
        super().__init__()
        self.width = channels[-1] // 4
        self.enlarge = nn.Sequential(*_fourfold(channels[-1]))
        self.fine = _normed(3, detail, 4, stride=2)
        self.coarse = nn.Sequential(_normed(detail, 2 * detail, 4, stride=2), nn.Conv2d(2 * detail, self.width, 1))
        self.fuse, self.classify = _normed(self.width, self.width, 3), nn.Conv2d(self.width, classes, 1)
        self.narrow = nn.Conv2d(self.width, detail, 1)
        self.refine = nn.Sequential(_normed(detail, detail, 3), nn.Conv2d(detail, classes, 1))

    def forward(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        pixels, deepest = features[0], features[-1]
        size = [16 * side for side in deepest.shape[2:]]  # so that two halvings meet the enlarged features
        light = bilinear(pixels, size, align_corners=False).clamp(min=0).add(10).log()
        fine = self.fine(1.5 * (light - light.mean((2, 3), keepdim=True)))
        embedding = self.fuse(self.enlarge(deepest) + self.coarse(fine))
        logits, context = (
            bilinear(layer(embedding), fine.shape[2:], align_corners=False) for layer in (self.classify, self.narrow)
        )
        return logits + self.refine(context + fine), embedding


def _fourfold(width: int) -> list[nn.Module]:
    return [
        nn.ConvTranspose2d(width, width // 2, 2, stride=2),
        _ChannelNorm(width // 2),
        nn.GELU(),
        nn.ConvTranspose2d(width // 2, width // 4, 2, stride=2),
        _ChannelNorm(width // 4),
    ]


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding=1), _ChannelNorm(outputs), nn.GELU())


class _ChannelNorm(nn.LayerNorm):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
