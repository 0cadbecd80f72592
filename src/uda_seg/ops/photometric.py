"""Colour jitter and blur, batched. Images are float (N, 3, H, W) from 0 to 255."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from uda_seg.errors import require_range
from uda_seg.ops.draws import Draws

BLUR_RADIUS = 5  # at the largest σ, the next tap would weigh 4e-7


@dataclass(frozen=True)
class Distortion:
    """DACS's jitter, then its blur. Coins and order are drawn per batch, amounts per image.

    `hue` is the share of `strength` by which the hue is turned.
    """

    strength: float = 0.25
    jitter_chance: float = 0.8
    blur_chance: float = 0.5
    hue: float = 1.0

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            require_range(key, value, 0, 1)

    def __call__(self, images: Tensor, draws: Draws, purpose: str) -> Tensor:
        coins, uniform = draws.per_batch(purpose), draws.per_image(purpose, 5)
        if coins.random() < self.jitter_chance:
            amounts = (2 * uniform[:, :4] - 1) * self.strength
            amounts[:, 3] *= self.hue
            images = colour_jitter(images, amounts, coins.permutation(4).tolist())
        if coins.random() < self.blur_chance:
            images = gaussian_blur(images, 0.15 + uniform[:, 4])
        return images


def colour_jitter(images: Tensor, amounts: Tensor, order: list[int]) -> Tensor:
    """Brightness, contrast, saturation and hue as Kornia 0.5 had them, by `amounts` (N, 4) around 0."""
    images = images.clamp(0, 255).contiguous()
    for index in order:
        adjust = (_add_brightness, _scale_contrast, _scale_saturation, _turn_hue)[index]
        images = adjust(images, amounts[:, index].view(-1, 1, 1, 1))
    return images


def _add_brightness(images: Tensor, amount: Tensor) -> Tensor:
    return (images + 255 * amount).clamp_(0, 255)


def _scale_contrast(images: Tensor, amount: Tensor) -> Tensor:
    return (images * (1 + amount)).clamp_(0, 255)


def _scale_saturation(images: Tensor, amount: Tensor) -> Tensor:
    """At fixed hue and value, each channel's distance from the value is proportional to the saturation."""
    value, chroma = _value_and_chroma(images)
    return torch.lerp(value, images, torch.minimum(1 + amount, value / chroma))


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    value, chroma = _value_and_chroma(images)
    red, green, blue = images.split(1, dim=1)
    green_or_blue = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(red == value, green - blue, green_or_blue) / chroma + 6 * turns
    primaries = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    away = (sixths - primaries).div_(6)
    away = away.sub_(away.round()).abs_().mul_(6)  # in sixths of a turn, the short way round
    return torch.addcmul(value, chroma, away.sub_(1).clamp_(0, 1), value=-1)


def _value_and_chroma(images: Tensor) -> tuple[Tensor, Tensor]:
    value = images.amax(1, keepdim=True)
    return value, (value - images.amin(1, keepdim=True)).clamp_(min=1e-12)


def gaussian_blur(images: Tensor, sigma: Tensor) -> Tensor:
    """A separable blur with reflected borders, and one σ per image."""
    count, channels = images.shape[:2]
    taps = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=images.device)
    kernels = (-0.5 * (taps / sigma[:, None]) ** 2).softmax(1).repeat_interleave(channels, 0)
    planes = F.pad(images, [BLUR_RADIUS] * 4, mode="reflect").flatten(0, 1)[None]
    for kernel in (kernels[:, None, None, :], kernels[:, None, :, None]):
        planes = F.conv2d(planes, kernel, groups=count * channels)
    return planes.reshape(images.shape)
